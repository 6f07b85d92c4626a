subdir('targets')

cpu_needs = [
  device,
  dependency('eigen3', include_type: 'system'),
  dependency('openmp'),
  cxx.find_library('dnnl', has_headers: 'oneapi/dnnl/dnnl.h'),
]

gemm_sources = files('amx/self_check.cpp', 'gemm/bf16.cpp', 'gemm/gemm.cpp', 'gemm/matrix.cpp', 'gemm/microkernel.cpp')
amx_sources = files('amx/gemm.cpp', 'amx/pairs.cpp')

# The speed of a kernel depends on what the compiler inlines, so each source is a unit of its own.
cpu_kernels = {}
foreach name, target : cpu_targets
  kernels = static_library(
    'cpu_' + name,
    files(
      'attention.cpp',
      'composed.cpp',
      'conv/conv.cpp',
      'conv/depthwise.cpp',
      'conv/direct.cpp',
      'conv/onednn.cpp',
      'conv/patches.cpp',
      'conv/winograd.cpp',
      'conv/winograd_transforms.cpp',
      'copies.cpp',
      'cpu_device.cpp',
      'linear.cpp',
      'losses.cpp',
      'map.cpp',
      'module.cpp',
      'norms.cpp',
      'pooling.cpp',
      'random.cpp',
      'reductions.cpp',
      'spin_throttle.cpp',
      'updates.cpp',
    ),
    gemm_sources,
    name == 'avx512' ? amx_sources : files('amx/absent.cpp'),
    cpp_args: target['flags'],
    dependencies: cpu_needs,
    gnu_symbol_visibility: hidden,
  )
  cpu_kernels += {name: declare_dependency(link_with: kernels, dependencies: device)}
endforeach

# For tests and benchmarks.
cpu = cpu_kernels[linked_cpu]
cpu_flags = cpu_targets[linked_cpu]['flags']
has_avx512 = linked_cpu == 'avx512'
