if not has_cuda
  cuda = declare_dependency(
    link_with: static_library(
      'cuda_backend',
      files('absent.cpp', 'module.cpp'),
      dependencies: device,
      gnu_symbol_visibility: hidden,
    ),
    dependencies: device,
  )
  subdir_done()
endif

host_sources = files(
  'cuda_device.cpp',
  'geometry.cpp',
  'gpus.cpp',
  'libraries/attention.cpp',
  'libraries/conv.cpp',
  'libraries/conv_plan.cpp',
  'libraries/gemm.cpp',
  'libraries/libraries.cpp',
  'libraries/pack_weights.cpp',
  'libraries/shapes.cpp',
  'map_program.cpp',
  'module.cpp',
  'runtime.cpp',
)
kernel_sources = files(
  'copies.cu',
  'indexing.cu',
  'libraries/glue.cu',
  'libraries/weight_gradient.cu',
  'losses.cu',
  'map.cu',
  'norms.cu',
  'pooling.cu',
  'random.cu',
  'reductions.cu',
  'updates.cu',
)

archs = get_option('gpu_archs')
if archs.length() == 0
  error('gpu_archs is empty. Name a compute capability, as in -Dgpu_archs=90.')
endif
nvcc_flags = [
  '-std=c++20',
  '--extended-lambda',
  '--expt-relaxed-constexpr',
  '-Xcompiler=-fvisibility=hidden,-Wno-missing-field-initializers',
]
foreach arch : archs
  nvcc_flags += '-gencode=arch=compute_@0@,code=sm_@0@'.format(arch)
endforeach
nvcc_flags += '-gencode=arch=compute_@0@,code=compute_@0@'.format(archs[-1])
if get_option('werror')
  nvcc_flags += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif

# The tests link the host's half to an emulator too, so it brings no library of CUDA's along.
cuda_host = static_library(
  'cuda_host',
  host_sources,
  cpp_args: '-DLOCKSTEP_ARCHITECTURES=' + ','.join(archs),
  dependencies: [device, cuda_headers],
  override_options: warm_code,
  gnu_symbol_visibility: hidden,
)

# -Wpedantic objects to every line marker in the code that nvcc generates.
kernel_options = ['warning_level=2']
if meson.is_subproject()
  # A parent's debug build would pass -G, which turns the GPU's optimizer off.
  kernel_options += ['buildtype=release', 'optimization=3', 'debug=false']
endif
cuda_kernels = static_library(
  'cuda_kernels',
  kernel_sources,
  cuda_args: nvcc_flags,
  include_directories: internal_headers,
  override_options: kernel_options,
)

# Meson would make nvcc the linker of any program that named cuda_kernels itself.
cuda = declare_dependency(
  link_with: static_library(
    'cuda_backend',
    files('lazy_cublas.cpp'),
    objects: cuda_host.extract_all_objects(recursive: false),
    link_with: cuda_kernels,
    link_language: 'cpp',
    dependencies: [device, cuda_runtime, cudnn, dependency('dl')],
    gnu_symbol_visibility: hidden,
  ),
  dependencies: device,
)
