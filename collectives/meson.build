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

# The arithmetic is built for the same processor as the CPU's kernels.
reductions = static_library(
  'reductions',
  files('reduce.cpp'),
  cpp_args: [cpu_flags, '-fopenmp-simd'],
  dependencies: core,
  gnu_symbol_visibility: hidden,
)

# All that ranks need as threads: no MPI and no device.
host_collectives = declare_dependency(
  link_with: static_library(
    'host_collectives',
    files(
      'activity.cpp',
      'barrier.cpp',
      'blocks.cpp',
      'broadcast.cpp',
      'call.cpp',
      'communicator.cpp',
      'doubling.cpp',
      'engine.cpp',
      'engine_memory.cpp',
      'flight.cpp',
      'method.cpp',
      'operation.cpp',
      'progress_thread.cpp',
      'pulse.cpp',
      'ring.cpp',
      'stall_monitor.cpp',
      'threads/thread_job.cpp',
      'threads/thread_transport.cpp',
      'topology.cpp',
      'verdict.cpp',
      'window/sharing.cpp',
      'window/sweep.cpp',
      'window/window.cpp',
    ),
    link_with: reductions,
    dependencies: core,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: core,
)

collectives = declare_dependency(
  link_with: static_library(
    'collectives',
    files(
      'device_collectives.cpp',
      'devices/additions.cpp',
      'devices/direct_lane.cpp',
      'devices/polled_sums.cpp',
      'devices/route.cpp',
      'devices/staged_lane.cpp',
      'launcher.cpp',
      'mpi/ending.cpp',
      'mpi/guest.cpp',
      'mpi/launch.cpp',
      'mpi/mpi_job.cpp',
      'mpi/mpi_memory.cpp',
      'mpi/mpi_transport.cpp',
      'watchdog.cpp',
    ),
    dependencies: [device, host_collectives, mpi, nccl_sums, dependency('dl')],
    gnu_symbol_visibility: hidden,
  ),
  dependencies: [cpu_check, device, host_collectives],
)
