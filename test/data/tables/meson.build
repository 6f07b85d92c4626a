test(
  'tables',
  executable(
    'test_tables',
    files(
      '../allocations.cpp',
      'columns_test.cpp',
      'decoding_test.cpp',
      'new_files_test.cpp',
      'tables_test.cpp',
      'trained_test.cpp',
    ),
    cpp_args: '-DLOCKSTEP_TABLE_FIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures'),
    dependencies: [test_support, data, collectives],
    override_options: test_code,
  ),
  suite: 'unit',
)
