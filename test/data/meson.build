image_fixtures = '-DLOCKSTEP_IMAGE_FIXTURES="@0@"'.format(meson.current_source_dir() / 'images/fixtures')
text_fixtures = '-DLOCKSTEP_TEXT_FIXTURES="@0@"'.format(meson.current_source_dir() / 'text/fixtures')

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
    files('allocations.cpp', 'text/jsonl_test.cpp', 'text/text_test.cpp', 'text/tokenizer_test.cpp'),
    cpp_args: text_fixtures,
    dependencies: [test_support, data, json, dependency('zlib')],
    override_options: test_code,
  ),
  env: {'LOCKSTEP_CACHE': meson.current_build_dir() / 'cache'},
  suite: 'unit',
)

subdir('files')
subdir('images')
subdir('tables')
