project('sides', 'cpp', default_options: ['cpp_std=c++20'])

executable(
  'sides',
  'main.cpp',
  dependencies: dependency('lockstep'),
  install: true,
  # A subproject's library is installed into this project's prefix.
  install_rpath: '$ORIGIN/..' / get_option('libdir'),
)
