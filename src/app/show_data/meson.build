app_show_data_sources = files(
  'balance.cpp',
  'show_data.cpp',
  'steps.cpp',
)
