device = declare_dependency(
  link_with: static_library(
    'device',
    files('bound_kernel.cpp', 'strides.cpp'),
    dependencies: core,
    override_options: cold_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: core,
)
