executable(
  'bench_kernels',
  files('kernels.cpp'),
  cpp_args: cpu_flags,
  dependencies: [cpu, cpu_needs],
  build_by_default: catch2.found(),
  # The script `compare` would stand in for the standard header.
  implicit_include_directories: false,
)

allreduce_benchmark = declare_dependency(
  sources: files('allreduce/contestants.cpp', 'allreduce/main.cpp', 'allreduce/options.cpp'),
  dependencies: [collectives, cuda, mpi],
)

executable(
  'bench_input',
  files('input/main.cpp'),
  dependencies: [models, train],
  build_by_default: catch2.found(),
  implicit_include_directories: false,
)

executable(
  'bench_chains',
  files('chains.cpp'),
  dependencies: [cpu, nn],
  override_options: cold_code,
  build_by_default: catch2.found(),
  implicit_include_directories: false,
)

# Only bench/simulate and its test need this, and so SimGrid.
simgrid = dependency('simgrid', required: false, include_type: 'system')
if simgrid.found()
  bench_replay = executable(
    'bench_replay',
    files('replay/cluster.cpp', 'replay/fat_tree.cpp', 'replay/main.cpp'),
    dependencies: [host_collectives, json, simgrid],
    build_by_default: false,
    implicit_include_directories: false,
  )
endif
