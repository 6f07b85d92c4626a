profile = declare_dependency(
  link_with: static_library(
    'profile',
    files('advice.cpp', 'breakdown.cpp', 'operations.cpp', 'run_profiler.cpp', 'trace.cpp'),
    dependencies: [json, runtime],
    override_options: cold_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: [json, runtime],
)
