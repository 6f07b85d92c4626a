io = declare_dependency(
  link_with: static_library(
    'io',
    files(
      'arrays.cpp',
      'atomic_file.cpp',
      'events.cpp',
      'input_file.cpp',
      'random_file.cpp',
      'safetensors.cpp',
      'text.cpp',
      'tfrecord.cpp',
      'toml.cpp',
    ),
    dependencies: [
      core,
      json,
      toml,
      dependency('iconv'),
      dependency('libisal'),
      dependency('protobuf-lite', include_type: 'system'),
      dependency('zlib'),
    ],
    override_options: warm_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: core,
)
