infer = declare_dependency(
  link_with: static_library(
    'infer',
    files('local_predictor.cpp', 'predict_step.cpp', 'predictor.cpp', 'sampling.cpp'),
    dependencies: [step],
    override_options: cold_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: [step],
)
