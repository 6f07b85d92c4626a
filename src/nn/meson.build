nn = declare_dependency(
  link_with: [
    static_library(
      'nn',
      files(
        'activations.cpp',
        'attention.cpp',
        'conv.cpp',
        'elementwise.cpp',
        'indexing.cpp',
        'linear.cpp',
        'losses.cpp',
        'matmul.cpp',
        'norms.cpp',
        'pooling.cpp',
        'random.cpp',
        'recurrent.cpp',
        'reductions.cpp',
        'reshape.cpp',
        'resize.cpp',
        'rotary.cpp',
      'rules.cpp',
        'windows.cpp',
      ),
      dependencies: graph,
      override_options: cold_code,
      gnu_symbol_visibility: hidden,
    ),
    # The initializers' loops are vectorized only at -O3, and a large model waits for them.
    static_library('nn_init', files('init.cpp'), dependencies: core, gnu_symbol_visibility: hidden),
  ],
  dependencies: graph,
)
