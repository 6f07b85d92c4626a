fit_sources = files(
  'bad_examples.cpp',
  'console.cpp',
  'fit.cpp',
  'observers.cpp',
  'preflight.cpp',
  'process_status.cpp',
  'progress.cpp',
  'recorder.cpp',
  'run_folder.cpp',
)
