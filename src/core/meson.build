core_needs = [fmt, threads, dependency('libxxhash')]
core = declare_dependency(
  link_with: static_library(
    'core',
    files('blocking_call.cpp', 'dtype.cpp', 'hash.cpp', 'system.cpp', 'tensor.cpp', 'text.cpp'),
    cpp_args: '-DLOCKSTEP_VERSION="@0@"'.format(meson.project_version()),
    include_directories: internal_headers,
    dependencies: core_needs,
    # `convert` runs for each example, and needs the vectorizer of -O3.
    override_options: one_unit,
    gnu_symbol_visibility: hidden,
  ),
  include_directories: internal_headers,
  dependencies: core_needs,
)
