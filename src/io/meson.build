# On Debian, plain `hdf5` may be a build for MPI. Conda-forge's 1.14 has no file for pkg-config.
hdf5 = dependency('hdf5-serial', 'hdf5', method: 'pkg-config', required: false, include_type: 'system')
if not hdf5.found()
  hdf5 = cxx.find_library('hdf5', has_headers: 'hdf5.h')
endif

io = declare_dependency(
  link_with: static_library(
    'io',
    files(
      'archive.cpp',
      'arrays.cpp',
      'atomic_file.cpp',
      'events.cpp',
      'file_system.cpp',
      'hdf5/attributes.cpp',
      'hdf5/chunk_cache.cpp',
      'hdf5/dataset.cpp',
      'hdf5/driver.cpp',
      'hdf5/file.cpp',
      'hdf5/filters.cpp',
      'hdf5/library.cpp',
      'hdf5/packing.cpp',
      'input_file.cpp',
      'random_file.cpp',
      'remote/block_cache.cpp',
      'remote/catalog.cpp',
      'remote/client.cpp',
      'remote/connection.cpp',
      'remote/fetcher.cpp',
      'remote/responses.cpp',
      'remote/session.cpp',
      'remote/settings.cpp',
      'remote/url.cpp',
      'safetensors.cpp',
      'stores.cpp',
      'text.cpp',
      'tfrecord.cpp',
      'toml.cpp',
    ),
    dependencies: [
      core,
      hdf5,
      json,
      toml,
      dependency('iconv'),
      dependency('libarchive', include_type: 'system'),
      dependency('libcurl', version: '>=7.88', include_type: 'system'),
      dependency('libisal'),
      dependency('libutf8proc', include_type: 'system'),
      dependency('protobuf-lite', include_type: 'system'),
      dependency('zlib'),
    ],
    # At -O2, GCC would not vectorize the loops that unpack a chunk.
    cpp_args: '-ftree-vectorize',
    override_options: warm_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: core,
)
