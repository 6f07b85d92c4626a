test(
  'insight',
  executable(
    'test_insight',
    files('advice_test.cpp', 'trace_test.cpp'),
    dependencies: [delayed_device, json, test_support, train_fixture],
    override_options: test_code,
  ),
  suite: 'unit',
)

delayed_job = executable(
  'delayed_job',
  files('delayed_job.cpp'),
  dependencies: lockstep,
  override_options: test_code,
)
test(
  'delayed_jobs',
  executable(
    'test_delayed_jobs',
    files('../cluster/rigs.cpp', 'job_test.cpp'),
    dependencies: test_support,
    cpp_args: [
      '-DCALLBACKS="@0@"'.format(examples['callbacks'].full_path()),
      '-DDELAYED_JOB="@0@"'.format(delayed_job.full_path()),
      '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()),
      '-DTRAIN_APP="@0@"'.format(train_app.full_path()),
    ],
    override_options: test_code,
  ),
  depends: [delayed_job, examples['callbacks'], train_app],
  env: {'CUDA_VISIBLE_DEVICES': '', 'OMPI_MCA_pml': 'ob1'},
  is_parallel: false,
  suite: 'process',
)
