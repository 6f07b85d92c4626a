optim = declare_dependency(
  link_with: static_library(
    'optim',
    files('muon.cpp', 'recorded_rule.cpp', 'rules.cpp', 'schedule.cpp', 'update.cpp'),
    dependencies: nn,
    override_options: warm_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: nn,
)
