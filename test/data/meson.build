image_fixtures = '-DLOCKSTEP_IMAGE_FIXTURES="@0@"'.format(meson.current_source_dir() / 'images/fixtures')

test(
  'data',
  executable(
    'test_data',
    files(
      'allocations.cpp',
      'datasets_test.cpp',
      'images/formats_test.cpp',
      'images/images_test.cpp',
      'loader_test.cpp',
      'pipeline_test.cpp',
      'sampler_test.cpp',
    ),
    cpp_args: [io_fixtures, image_fixtures],
    dependencies: [test_support, data, dependency('zlib')],
    override_options: test_code,
  ),
  suite: 'unit',
)

test(
  'text',
  executable(
    'test_text',
    files('allocations.cpp', 'text_test.cpp'),
    cpp_args: io_fixtures,
    dependencies: [test_support, data],
    override_options: test_code,
  ),
  suite: 'unit',
)

subdir('files')
subdir('images')
subdir('tables')
