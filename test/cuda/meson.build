check_rig = declare_dependency(
  link_with: static_library(
    'check_rig',
    files('check_rig.cpp'),
    dependencies: [train_fixture, test_support],
    override_options: unoptimized,
  ),
  dependencies: [train_fixture, test_support],
)

# A GPU's check against the CPU needs no CUDA.
test(
  'gpu_check',
  executable(
    'test_gpu_check',
    files('gpu_check_test.cpp'),
    dependencies: [check_rig, delayed_device],
    override_options: unoptimized,
  ),
  suite: 'unit',
)

if not has_cuda
  subdir_done()
endif

emulator_headers = include_directories('emulator')

# The back end on the host: the same sources, over fakes of the runtime and the libraries.
as_cpp = generator(find_program('cp'), arguments: ['@INPUT@', '@OUTPUT@'], output: '@BASENAME@.cpp')
emulator_flags = [
  # A GPU faults on a misaligned access.
  '-fsanitize=alignment',
  '-fsanitize-undefined-trap-on-error',
  '-fno-strict-aliasing',
  # A fortified longjmp refuses to change stacks.
  '-U_FORTIFY_SOURCE',
]
cuda_emulated = declare_dependency(
  link_with: [
    cuda_host,
    static_library(
      'cuda_emulated_kernels',
      as_cpp.process(kernel_sources),
      cpp_args: emulator_flags,
      include_directories: emulator_headers,
      dependencies: [device, cuda_headers],
      override_options: one_unit + ['optimization=1'],
    ),
    static_library(
      'cuda_emulator',
      files('emulator/fibers.cpp', 'emulator/runtime.cpp'),
      files('libraries/fake_convolution.cpp', 'libraries/fake_cublas_lt.cpp', 'libraries/fake_cudnn.cpp'),
      cpp_args: emulator_flags,
      include_directories: [emulator_headers, include_directories('..')],
      dependencies: [device, cuda_headers],
      override_options: ['optimization=1'],
    ),
  ],
  include_directories: emulator_headers,
  dependencies: [device, cuda_headers],
)

device_tests = static_library(
  'cuda_device_tests',
  files('device_test.cpp', 'libraries/conv_test.cpp'),
  dependencies: [device, test_support],
  override_options: unoptimized,
)

test(
  'cuda_emulated',
  executable(
    'test_cuda_emulated',
    files('emulated_check_test.cpp', 'emulated_test.cpp', 'emulated_training_test.cpp'),
    files('fused_plans_test.cpp', 'libraries/libraries_test.cpp', 'nccl_training_test.cpp'),
    link_whole: device_tests,
    # The emulator comes first, so that the trainer links to it and not to the real back end.
    dependencies: [cuda_emulated, conformance, layer_checks, check_rig, fake_nccl],
    override_options: test_code,
  ),
  suite: 'emulated',
  timeout: 300,
)

# The real cuDNN, which plans for a described GPU.
test(
  'cudnn',
  executable(
    'test_cudnn',
    files('libraries/cudnn_test.cpp'),
    link_with: conformance_support,
    dependencies: [cuda, cuda_headers, cudnn, models, test_support],
    override_options: unoptimized,
  ),
  suite: 'emulated',
)

stuck_gpu = executable(
  'stuck_gpu',
  files('stuck_gpu.cpp'),
  dependencies: [cuda_emulated, fake_nccl, app, mpi, dependency('dl')],
  override_options: unoptimized,
)
stuck_driver = shared_module('stuck_driver', files('stuck_driver.cpp'), dependencies: cuda_headers)
test(
  'cuda_deadlines',
  executable(
    'test_cuda_deadlines',
    files('deadlines_test.cpp'),
    cpp_args: [
      '-DSTUCK_DRIVER="@0@"'.format(stuck_driver.full_path()),
      '-DSTUCK_GPU="@0@"'.format(stuck_gpu.full_path()),
      '-DTRAIN_APP="@0@"'.format(train_app.full_path()),
    ],
    dependencies: test_support,
    override_options: unoptimized,
  ),
  depends: [stuck_driver, stuck_gpu, train_app],
  env: quick_mpi,
  suite: 'process',
  timeout: 240,
)

test(
  'cuda',
  executable(
    'test_cuda',
    files('gpu_test.cpp'),
    link_whole: device_tests,
    dependencies: [cuda, conformance, layer_checks],
    override_options: unoptimized,
  ),
  suite: 'gpu',
  timeout: 300,
)

emulated_app = executable(
  'emulated_app',
  files('emulated_app.cpp'),
  dependencies: [cuda_emulated, fake_nccl, app, check_rig],
  override_options: unoptimized,
)
test(
  'doctor',
  find_program('python3'),
  args: files('doctor_test.py'),
  env: quick_mpi + {
    'EMULATED_APP': emulated_app.full_path(),
    'PYTHONPATH': meson.project_source_root() / 'test/peers',
    'PYTHONDONTWRITEBYTECODE': '1',
  },
  depends: emulated_app,
  suite: 'emulated',
  timeout: 300,
)
