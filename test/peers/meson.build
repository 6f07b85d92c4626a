# No peer need be installed: stand_in.py takes the place of every program but train_app.
compare_environment = {
  'PYTHONPATH': '@0@/bench:@0@/bench/peers'.format(meson.project_source_root()),
  'PYTHONDONTWRITEBYTECODE': '1',
}

test(
  'compare',
  find_program('python3'),
  args: files('compare_test.py'),
  env: compare_environment,
  suite: 'process',
)

test(
  'weights',
  find_program('python3'),
  args: files('weights_test.py'),
  env: compare_environment,
  suite: 'process',
)

test(
  'compare with train_app',
  find_program('python3'),
  args: files('train_app_test.py'),
  env: compare_environment + {'TRAIN_APP': train_app.full_path(), 'OMPI_MCA_pml': 'ob1'},
  depends: train_app,
  suite: 'process',
  is_parallel: false,
)
