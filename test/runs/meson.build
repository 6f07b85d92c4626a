test(
  'runs',
  executable(
    'test_runs',
    files(
      '../data/allocations.cpp',
      'fit_test.cpp',
      'folder_test.cpp',
      'following_test.cpp',
      'outcome_test.cpp',
      'recovery_test.cpp',
      'rescue_test.cpp',
      'resume_test.cpp',
      'saved_weights_test.cpp',
      'settings_test.cpp',
    ),
    dependencies: [delayed_device, json, test_support, train_fixture],
    cpp_args: '-DFIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures'),
    override_options: test_code,
  ),
  suite: 'unit',
)

test(
  'stopped_jobs',
  executable(
    'test_stopped_jobs',
    files('../app/workspace.cpp', 'job_test.cpp'),
    dependencies: [json, test_support],
    cpp_args: [
      '-DDATA_FIXTURES="@0@"'.format(meson.project_source_root() / 'test/data/files/fixtures'),
      '-DTRAIN_APP="@0@"'.format(train_app.full_path()),
    ],
    override_options: test_code,
  ),
  depends: train_app,
  env: {'CUDA_VISIBLE_DEVICES': '', 'OMPI_MCA_pml': 'ob1'},
  suite: 'process',
  timeout: 300,
)
