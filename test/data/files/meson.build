files_fixtures = '-DLOCKSTEP_FILES_FIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures')

test(
  'files',
  executable(
    'test_files',
    files('formats_test.cpp', 'ranks_test.cpp'),
    cpp_args: files_fixtures,
    dependencies: [test_support, data, threads],
    override_options: unoptimized,
  ),
  suite: 'unit',
)
