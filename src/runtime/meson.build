runtime_needs = [collectives, cpu, cuda, data, graph]
runtime = declare_dependency(
  link_with: static_library(
    'runtime',
    files(
      'agreement.cpp',
      'backends.cpp',
      'build_id.cpp',
      'console.cpp',
      'context.cpp',
      'cores.cpp',
      'process.cpp',
      'settings.cpp',
      'timeline.cpp',
    ),
    dependencies: [runtime_needs, dependency('hwloc', version: '>=2.5', include_type: 'system')],
    override_options: cold_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: runtime_needs,
)
