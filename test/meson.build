# One program per module. The suite `unit` also runs under the sanitizers; `process` starts real
# jobs under mpirun.

# Timeouts only catch hangs. Meson's 30 s become 10 minutes, which holds on a loaded machine.
add_test_setup('patient', is_default: true, timeout_multiplier: 20)

# Test code gains little from the optimizer, and compiles several times faster without it.
unoptimized = ['optimization=0']
test_code = one_unit + unoptimized

# The environment for tests that start many short jobs on CPUs. Open MPI then probes for no fabric,
# starts no daemon for a lone rank, and does not wait a second before it ends a failed job.
quick_mpi = {
  'CUDA_VISIBLE_DEVICES': '',
  'OMPI_MCA_pml': 'ob1',
  'OMPI_MCA_ess_singleton_isolated': '1',
  'OMPI_MCA_odls_base_sigkill_timeout': '0',
}

test_support = declare_dependency(
  link_with: static_library(
    'test_support',
    files('support/main.cpp', 'support/process.cpp', 'support/temp_dir.cpp'),
    dependencies: [core, catch2],
    override_options: unoptimized,
  ),
  # gold links these large programs in a third of the default linker's time.
  link_args: cxx.get_supported_link_arguments('-fuse-ld=gold'),
  include_directories: include_directories('.'),
  dependencies: [core, catch2],
)

subdir('core')
subdir('io')
subdir('device')
subdir('cpu')
subdir('graph')
subdir('nn')
subdir('optim')
subdir('collectives')
subdir('data')
subdir('models')
subdir('torch')
subdir('train')
subdir('app')
subdir('runs')
subdir('remote')
subdir('cluster')
subdir('embedding')
subdir('insight')
subdir('install')
subdir('manual')
subdir('modules')
subdir('peers')
subdir('scaling')
subdir('setup')
subdir('fuzz')
subdir('cuda')
