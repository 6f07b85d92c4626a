faulty_ranks = executable(
  'faulty_ranks',
  files('faulty_ranks.cpp'),
  dependencies: collectives,
  override_options: unoptimized,
)

own_fit = executable(
  'own_fit',
  files('own_fit.cpp'),
  dependencies: train_fixture,
  override_options: unoptimized,
)

# It is loaded into programs that have no sanitizer's runtime.
faulty_files = shared_module(
  'faulty_files',
  files('faulty_files.cpp'),
  override_options: 'b_sanitize=none',
)

test(
  'cluster',
  executable(
    'test_cluster',
    files(
      '../app/workspace.cpp',
      'batch_script_test.cpp',
      'cores_test.cpp',
      'faults_test.cpp',
      'launch_test.cpp',
      'lost_hosts_test.cpp',
      'rigs.cpp',
      'signals_test.cpp',
      'stalls_test.cpp',
    ),
    dependencies: [test_support, train_fixture, dependency('openmp')],
    cpp_args: [
      '-DBENCH_ALLREDUCE="@0@"'.format(bench_allreduce.full_path()),
      '-DFAULTY_FILES="@0@"'.format(faulty_files.full_path()),
      '-DFAULTY_RANKS="@0@"'.format(faulty_ranks.full_path()),
      '-DOWN_FIT="@0@"'.format(own_fit.full_path()),
      '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
      '-DTRAIN_APP="@0@"'.format(train_app.full_path()),
    ],
    override_options: test_code,
  ),
  depends: [bench_allreduce, faulty_files, faulty_ranks, own_fit, train_app],
  env: {'CUDA_VISIBLE_DEVICES': '', 'OMPI_MCA_pml': 'ob1'},
  is_parallel: false,
  suite: 'process',
  timeout: 900,
)
