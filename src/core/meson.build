core_needs = [fmt, threads, dependency('libxxhash')]
core = declare_dependency(
  link_with: static_library(
    'core',
    files(
      'buffer.cpp',
      'cache_folder.cpp',
      'dtype.cpp',
      'hash.cpp',
      'host_memory.cpp',
      'shape.cpp',
      'spelling.cpp',
      'tensor.cpp',
      'text.cpp',
      'version.cpp',
    ),
    cpp_args: '-DLOCKSTEP_VERSION="@0@"'.format(meson.project_version()),
    include_directories: internal_headers,
    dependencies: core_needs,
    gnu_symbol_visibility: hidden,
  ),
  include_directories: internal_headers,
  dependencies: core_needs,
)
