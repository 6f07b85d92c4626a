app_runs_sources = files(
  'choosing.cpp',
  'finding.cpp',
  'options.cpp',
  'origin.cpp',
  'resuming.cpp',
  'split.cpp',
  'stop.cpp',
)
