nn = declare_dependency(
  link_with: [
    static_library(
      'nn',
      files('conv.cpp', 'elementwise.cpp', 'linear.cpp', 'losses.cpp', 'norms.cpp', 'reshape.cpp', 'rules.cpp'),
      dependencies: graph,
      override_options: cold_code,
      gnu_symbol_visibility: hidden,
    ),
    # The initializers' loops are vectorized only at -O3, and a large model waits for them.
    static_library('nn_init', files('init.cpp'), dependencies: core, gnu_symbol_visibility: hidden),
  ],
  dependencies: graph,
)
