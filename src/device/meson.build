device = declare_dependency(
  link_with: static_library('device', files('bound_kernel.cpp'), dependencies: core, gnu_symbol_visibility: hidden),
  dependencies: core,
)
