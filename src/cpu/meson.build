cpu_flags = ['-march=' + get_option('cpu_arch'), '-ffp-contract=fast']
# Whatever is built with those flags depends on this.
cpu_check_source = files('cpu_check.cpp')
cpu_check = declare_dependency(
  link_whole: static_library('cpu_check', cpu_check_source, cpp_args: cpu_flags, gnu_symbol_visibility: hidden),
)
cpu_needs = [
  device,
  dependency('eigen3', include_type: 'system'),
  dependency('openmp'),
  cxx.find_library('dnnl', has_headers: 'oneapi/dnnl/dnnl.h'),
]

subdir('products')
has_avx512 = cxx.get_define('__AVX512F__', args: cpu_flags) != ''
amx_sources = files('amx/matmul.cpp')
product_sources += has_avx512 ? amx_sources : files('amx/absent.cpp')

cpu = declare_dependency(
  link_with: static_library(
    'cpu',
    files(
      'arithmetic.cpp',
      'attention.cpp',
      'batch_norm.cpp',
      'ceilings.cpp',
      'cpu_device.cpp',
      'combining.cpp',
      'elementwise.cpp',
      'layer_norm.cpp',
      'losses.cpp',
      'moving.cpp',
      'pooling.cpp',
      'spin_throttle.cpp',
      'stacked_matmul.cpp',
      'transpose.cpp',
      'updates.cpp',
    ) + product_sources,
    cpp_args: cpu_flags,
    dependencies: cpu_needs,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: [cpu_check, device],
)
