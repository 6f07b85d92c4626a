graph = declare_dependency(
  link_with: static_library(
    'graph',
    files(
      'autocast.cpp',
      'builtin.cpp',
      'cpu_function.cpp',
      'differentiate.cpp',
      'fuse.cpp',
      'graph.cpp',
      'memory.cpp',
      'plan.cpp',
      'program.cpp',
    ),
    dependencies: device,
    override_options: warm_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: device,
)
