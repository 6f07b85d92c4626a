app_runs_sources = files(
  'options.cpp',
  'resuming.cpp',
  'stop.cpp',
)
