io = declare_dependency(
  link_with: static_library(
    'io',
    files(
      'atomic_file.cpp',
      'byte_order.cpp',
      'events.cpp',
      'gunzip.cpp',
      'idx.cpp',
      'input_file.cpp',
      'npy.cpp',
      'random_file.cpp',
      'safetensors.cpp',
      'text.cpp',
      'tfrecord.cpp',
      'toml.cpp',
      'weight_files.cpp',
    ),
    dependencies: [core, json, toml, dependency('iconv'), dependency('libisal'), dependency('zlib')],
    gnu_symbol_visibility: hidden,
  ),
  dependencies: core,
)
