test(
  'data',
  executable(
    'test_data',
    files(
      'allocations.cpp',
      'datasets_test.cpp',
      'loader_test.cpp',
      'sharding_test.cpp',
      'text_test.cpp',
    ),
    cpp_args: io_fixtures,
    dependencies: [test_support, data],
    override_options: unoptimized,
  ),
  suite: 'unit',
)

subdir('files')
subdir('images')
subdir('tables')
