test(
  'app',
  executable(
    'test_app',
    files('flag_names_test.cpp', 'options_test.cpp'),
    cpp_args: '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
    dependencies: [app, json, test_support, train_fixture],
    override_options: test_code,
  ),
  suite: 'unit',
)

test(
  'train_app',
  executable(
    'test_train_app',
    files(
      'adapters_test.cpp',
      'answers_test.cpp',
      'embed_test.cpp',
      'fields_test.cpp',
      'held_out_test.cpp',
      'jsonl_test.cpp',
      'language_test.cpp',
      'models_test.cpp',
      'ranks_test.cpp',
      'run_weights_test.cpp',
      'session.cpp',
      'starting_test.cpp',
      'stored_inputs_test.cpp',
      'torch_test.cpp',
      'train_app_test.cpp',
      'workspace.cpp',
    ),
    dependencies: [app, json, test_support, train_fixture],
    cpp_args: [
      '-DTRAIN_APP="@0@"'.format(train_app.full_path()),
      '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
      '-DFIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures'),
    ],
    override_options: test_code,
  ),
  depends: train_app,
  env: quick_mpi,
  suite: 'process',
  timeout: 600,
)
