# Open MPI's C interface, without its C++ bindings.
mpi = declare_dependency(
  compile_args: '-DOMPI_SKIP_MPICXX',
  dependencies: dependency('ompi-c', include_type: 'system'),
)

if has_cuda
  nccl_route = declare_dependency(
    sources: files('nccl/nccl_collectives.cpp', 'nccl/nccl_communicator.cpp'),
    # Alone in an archive, so that a test's fake can take its place.
    link_with: static_library(
      'lazy_nccl',
      files('nccl/lazy_nccl.cpp'),
      dependencies: [core, cuda_headers, dependency('dl')],
      gnu_symbol_visibility: hidden,
    ),
    dependencies: cuda_headers,
  )
else
  nccl_route = declare_dependency(sources: files('nccl/absent.cpp'))
endif

# The arithmetic needs the vectorizer of -O3.
reductions = static_library(
  'reductions',
  files('reduce.cpp'),
  cpp_args: '-fopenmp-simd',
  dependencies: core,
  gnu_symbol_visibility: hidden,
)

# All that ranks need as threads: no MPI and no device.
host_collectives = declare_dependency(
  link_with: static_library(
    'host_collectives',
    files(
      'activity.cpp',
      'algorithms.cpp',
      'communicator.cpp',
      'engine.cpp',
      'failure.cpp',
      'failure_detector.cpp',
      'memory.cpp',
      'pending_collective.cpp',
      'progress.cpp',
      'ring.cpp',
      'schedule_runner.cpp',
      'threads/thread_job.cpp',
      'trees.cpp',
      'window/window.cpp',
      'window/window_collective.cpp',
    ),
    link_with: reductions,
    dependencies: core,
    override_options: warm_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: core,
)

collectives = declare_dependency(
  link_with: static_library(
    'collectives',
    files(
      'device_collectives.cpp',
      'devices/channel.cpp',
      'devices/polled_collectives.cpp',
      'mpi/fabric.cpp',
      'mpi/launch.cpp',
      'mpi/mpi_job.cpp',
      'mpi/mpi_transport.cpp',
      'watchdog.cpp',
    ),
    dependencies: [device, host_collectives, mpi, nccl_route, dependency('dl')],
    override_options: warm_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: [device, host_collectives],
)
