app_runs_sources = files(
  'choosing.cpp',
  'finding.cpp',
  'options.cpp',
  'origin.cpp',
  'parent_data.cpp',
  'resuming.cpp',
  'split.cpp',
  'stop.cpp',
)
