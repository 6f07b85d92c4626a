optim = declare_dependency(
  link_with: static_library(
    'optim',
    files('schedule.cpp', 'update.cpp'),
    dependencies: device,
    override_options: warm_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: device,
)
