# Open MPI's C interface, without its C++ bindings.
mpi = declare_dependency(
  compile_args: '-DOMPI_SKIP_MPICXX',
  dependencies: dependency('ompi-c', include_type: 'system'),
)

if has_cuda
  nccl_sums = declare_dependency(
    sources: files('nccl/nccl_link.cpp', 'nccl/nccl_sums.cpp', 'nccl/stream_ring.cpp'),
    dependencies: [cuda_runtime, nccl],
  )
else
  nccl_sums = declare_dependency(sources: files('nccl/absent.cpp'))
endif

collectives = declare_dependency(
  link_with: static_library(
    'collectives',
    files(
      'barrier.cpp',
      'broadcast.cpp',
      'call.cpp',
      'communicator.cpp',
      'device_sums.cpp',
      'devices/additions.cpp',
      'devices/direct_lane.cpp',
      'devices/polled_sums.cpp',
      'devices/route.cpp',
      'devices/staged_lane.cpp',
      'engine.cpp',
      'launcher.cpp',
      'mpi/mpi_job.cpp',
      'mpi/mpi_transport.cpp',
      'operation.cpp',
      'reduce.cpp',
      'ring.cpp',
      'threads/thread_job.cpp',
      'threads/thread_transport.cpp',
      'verdict.cpp',
      'watchdog.cpp',
    ),
    dependencies: [device, mpi, nccl_sums, dependency('dl')],
  ),
  dependencies: device,
)
