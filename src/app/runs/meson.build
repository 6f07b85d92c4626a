app_runs_sources = files(
  'options.cpp',
  'stop.cpp',
)
