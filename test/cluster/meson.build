faulty_ranks = executable(
  'faulty_ranks',
  files('faulty_ranks.cpp'),
  dependencies: collectives,
  override_options: unoptimized,
)

test(
  'cluster',
  executable(
    'test_cluster',
    files('../app/workspace.cpp', 'faults_test.cpp', 'launch_test.cpp', 'rigs.cpp'),
    dependencies: [test_support, train_fixture],
    cpp_args: [
      '-DBENCH_ALLREDUCE="@0@"'.format(bench_allreduce.full_path()),
      '-DFAULTY_RANKS="@0@"'.format(faulty_ranks.full_path()),
      '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
      '-DTRAIN_APP="@0@"'.format(train_app.full_path()),
    ],
    override_options: unoptimized,
  ),
  depends: [bench_allreduce, faulty_ranks, train_app],
  env: {'CUDA_VISIBLE_DEVICES': '', 'OMPI_MCA_pml': 'ob1'},
  is_parallel: false,
  suite: 'process',
  timeout: 900,
)
