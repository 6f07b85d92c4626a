replay = simgrid.found() ? [bench_replay] : []

test(
  'scaling',
  find_program('python3'),
  args: ['-B', files('scaling_suite.py')],
  depends: [bench_allreduce, train_app] + replay,
  env: {
    'BENCH_ALLREDUCE': bench_allreduce.full_path(),
    'BENCH_REPLAY': meson.project_build_root() / 'bench/bench_replay',
    'CUDA_VISIBLE_DEVICES': '',
    'OMPI_MCA_pml': 'ob1',
    'TRAIN_APP': train_app.full_path(),
  },
  is_parallel: false,
  suite: 'process',
  timeout: 300,
)
