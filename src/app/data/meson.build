app_data_sources = files(
  'answers.cpp',
  'inputs.cpp',
  'options.cpp',
  'outputs.cpp',
  'reading.cpp',
  'scores.cpp',
)
