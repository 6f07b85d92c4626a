test(
  'setup',
  find_program('python3'),
  args: ['-B', files('setup_test.py'), train_app.full_path()],
  depends: train_app,
  env: {'OMPI_MCA_pml': 'ob1'},
  is_parallel: false,
  suite: 'process',
)
