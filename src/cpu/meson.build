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

gemm_sources = files('amx/self_check.cpp', 'gemm/gemm.cpp', 'gemm/matrix.cpp', 'gemm/microkernel.cpp')
amx_sources = files('amx/gemm.cpp')
has_avx512 = cxx.get_define('__AVX512F__', args: cpu_flags) != ''

# The speed of a kernel depends on what the compiler inlines, so each source is a unit of its own.
cpu = declare_dependency(
  link_with: static_library(
    'cpu',
    files(
      'attention.cpp',
      'conv/conv.cpp',
      'conv/direct.cpp',
      'conv/onednn.cpp',
      'conv/winograd.cpp',
      'conv/winograd_transforms.cpp',
      'copies.cpp',
      'cpu_device.cpp',
      'linear.cpp',
      'losses.cpp',
      'map.cpp',
      'norms.cpp',
      'pooling.cpp',
      'random.cpp',
      'reductions.cpp',
      'spin_throttle.cpp',
      'updates.cpp',
    ),
    gemm_sources,
    has_avx512 ? amx_sources : files('amx/absent.cpp'),
    cpp_args: cpu_flags,
    dependencies: cpu_needs,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: [cpu_check, device],
)
