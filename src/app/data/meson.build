app_data_sources = files(
  'answers.cpp',
  'inputs.cpp',
  'options.cpp',
  'reading.cpp',
)
