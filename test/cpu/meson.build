test(
  'cpu',
  executable(
    'test_cpu',
    files('conv_test.cpp', 'cpu_test.cpp', 'gemm_test.cpp'),
    dependencies: [cpu, conformance, dependency('openmp')],
    override_options: test_code,
  ),
  # The tests ask for three threads, which must not spin where there are fewer cores.
  env: {'OMP_WAIT_POLICY': 'passive'},
  suite: 'unit',
  timeout: 300,
)

# The same GEMM, compiled with the headers of emulator/, which come first.
test(
  'emulated_amx',
  executable(
    'test_emulated_amx',
    files('amx_check_test.cpp', 'gemm_test.cpp'),
    amx_sources,
    gemm_sources,
    include_directories: include_directories('emulator'),
    cpp_args: '-Wno-psabi',
    dependencies: [test_support, dependency('openmp')],
    override_options: test_code,
  ),
  env: {'OMP_WAIT_POLICY': 'passive'},
  suite: 'unit',
)

test(
  'faulty_amx',
  executable(
    'test_faulty_amx',
    files('faulty_amx_test.cpp'),
    dependencies: [models, train, test_support],
    override_options: unoptimized,
  ),
  suite: 'unit',
)

# The real instructions can at least be compiled on a processor that lacks them.
if host_machine.cpu_family() == 'x86_64' and not has_avx512
  static_library('real_amx', amx_sources, cpp_args: '-march=x86-64-v4', dependencies: cpu_needs)
endif
