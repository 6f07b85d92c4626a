app_data_sources = files(
  'inputs.cpp',
  'options.cpp',
)
