test(
  'remote',
  find_program('python3'),
  args: [files('remote_test.py'), '--verbose'],
  env: quick_mpi + {'TRAIN_APP': train_app.full_path(), 'PYTHONDONTWRITEBYTECODE': '1'},
  depends: train_app,
  is_parallel: false,
  suite: 'process',
  timeout: 60,
)
