app_show_data_sources = files(
  'show_data.cpp',
)
