test(
  'models',
  executable(
    'test_models',
    files(
      'examples_test.cpp',
      'loading_test.cpp',
      'model_file_test.cpp',
      'parity_test.cpp',
      'pretrained_test.cpp',
      'twins.cpp',
    ),
    dependencies: [app, test_support],
    cpp_args: [
      '-DEXAMPLES="@0@"'.format(meson.project_source_root() / 'docs/examples/models'),
      '-DFIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures'),
    ],
    override_options: test_code,
  ),
  suite: 'unit',
)
