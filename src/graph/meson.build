graph = declare_dependency(
  link_with: static_library(
    'graph',
    files(
      'builtin.cpp',
      'cpu_function.cpp',
      'differentiate.cpp',
      'fuse.cpp',
      'graph.cpp',
      'memory.cpp',
      'autocast.cpp',
      'plan.cpp',
      'program.cpp',
    ),
    dependencies: device,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: device,
)
