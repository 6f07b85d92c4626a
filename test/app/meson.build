test(
  'app',
  executable(
    'test_app',
    files('../data/allocations.cpp', 'fit_test.cpp', 'options_test.cpp', 'saved_weights_test.cpp'),
    dependencies: [app, json, test_support, train_fixture],
    override_options: unoptimized,
  ),
  suite: 'unit',
)

for_other_cpu = executable(
  'for_other_cpu',
  files('other_cpu.cpp') + cpu_check_source,
  cpp_args: ['-mxop', '-mavx512f'],
)
test(
  'train_app',
  executable(
    'test_train_app',
    files('models_test.cpp', 'ranks_test.cpp', 'starting_test.cpp', 'train_app_test.cpp', 'workspace.cpp'),
    dependencies: [json, test_support, train_fixture],
    cpp_args: [
      '-DTRAIN_APP="@0@"'.format(train_app.full_path()),
      '-DFOR_OTHER_CPU="@0@"'.format(for_other_cpu.full_path()),
    ],
    override_options: unoptimized,
  ),
  depends: [for_other_cpu, train_app],
  # These tests are about CPUs, also on a machine with a GPU.
  env: {'CUDA_VISIBLE_DEVICES': ''},
  suite: 'process',
  timeout: 300,
)

test(
  'commands',
  executable(
    'test_commands',
    files(
      'answers_test.cpp',
      'held_out_test.cpp',
      'run_weights_test.cpp',
      'session.cpp',
      'stored_inputs_test.cpp',
      'workspace.cpp',
    ),
    dependencies: [json, test_support, train_fixture],
    cpp_args: [
      '-DTRAIN_APP="@0@"'.format(train_app.full_path()),
      '-DFIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures'),
    ],
    override_options: unoptimized,
  ),
  depends: train_app,
  env: {'CUDA_VISIBLE_DEVICES': ''},
  suite: 'process',
  timeout: 300,
)
