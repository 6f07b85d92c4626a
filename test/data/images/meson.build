image_fixtures = '-DLOCKSTEP_IMAGE_FIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures')
test(
  'images',
  executable(
    'test_images',
    files('../allocations.cpp', 'images_test.cpp'),
    cpp_args: image_fixtures,
    dependencies: [test_support, data, dependency('zlib')],
    override_options: unoptimized,
  ),
  suite: 'unit',
)
