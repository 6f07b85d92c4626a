io_fixtures = '-DLOCKSTEP_IO_FIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures')
test(
  'io',
  executable(
    'test_io',
    files('io_test.cpp', 'remote_test.cpp', 'toml_test.cpp', 'weight_files_test.cpp'),
    cpp_args: io_fixtures,
    dependencies: [test_support, io, dependency('zlib')],
    override_options: test_code,
  ),
  suite: 'unit',
)
