test(
  'torch',
  executable(
    'test_torch',
    files('module_test.cpp', 'parity_test.cpp', 'view_test.cpp'),
    dependencies: [infer, models, test_support, train],
    cpp_args: '-DFIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures'),
    override_options: test_code,
  ),
  suite: 'unit',
)
