images_sources = files(
  'bitmap.cpp',
  'decoder.cpp',
  'geometry.cpp',
  'images.cpp',
  'jpeg.cpp',
  'png.cpp',
  'sheet.cpp',
  'tiff.cpp',
  'transforms.cpp',
  'webp.cpp',
)
images_code = one_unit
image_codecs = [
  dependency('libexif', include_type: 'system'),
  dependency('libjpeg', include_type: 'system'),
  dependency('libpng', include_type: 'system'),
  dependency('libtiff-4', version: '>=4.5', include_type: 'system'),
  dependency('libwebp', include_type: 'system'),
  dependency('libwebpdemux', include_type: 'system'),
  meson.get_compiler('cpp').find_library('freeimage', has_headers: 'FreeImage.h'),
]
images_needs = image_codecs + declare_dependency(
  link_with: static_library(
    'resample',
    files('resample.cpp'),
    # Without fused multiply-adds, an image has the same bits on every CPU and from every format.
    cpp_args: '-ffp-contract=off',
    dependencies: core,
    gnu_symbol_visibility: hidden,
  ),
)
