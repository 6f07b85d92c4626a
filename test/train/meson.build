train_fixture = declare_dependency(
  link_with: static_library(
    'train_fixture',
    files('fixture.cpp'),
    dependencies: [models, train],
    include_directories: include_directories('..'),
    override_options: test_code,
  ),
  include_directories: include_directories('..'),
  dependencies: [models, train],
)

test(
  'train',
  executable(
    'test_train',
    files(
      'asynchronous_test.cpp',
      'batch_norm_test.cpp',
      'fine_tuning_test.cpp',
      'input_test.cpp',
      'losses_test.cpp',
      'optimizers_test.cpp',
      'own_test.cpp',
      'parameters_test.cpp',
      'recompute_test.cpp',
      'splitting_test.cpp',
      'trainer_test.cpp',
      'update_test.cpp',
      'weighted_losses_test.cpp',
    ),
    dependencies: [delayed_device, train_fixture, test_support],
    override_options: test_code,
  ),
  suite: 'unit',
)

test(
  'equivalence',
  executable(
    'test_equivalence',
    files('equivalence_test.cpp', 'random_network.cpp'),
    dependencies: [train_fixture, test_support],
    override_options: test_code,
  ),
  suite: 'unit',
)

test(
  'staleness',
  executable(
    'test_staleness',
    files('stale_formula_test.cpp', 'stale_runs_test.cpp'),
    dependencies: [delayed_device, train_fixture, test_support],
    override_options: test_code,
  ),
  suite: 'unit',
  timeout: 120,
)

train_job = executable(
  'train_job',
  files('job.cpp'),
  dependencies: train_fixture,
  override_options: test_code,
)
test(
  'train_job',
  executable(
    'test_train_job',
    files('job_test.cpp'),
    dependencies: test_support,
    cpp_args: [
      '-DDISTILL="@0@"'.format(examples['distill'].full_path()),
      '-DJOB="@0@"'.format(train_job.full_path()),
      '-DLION="@0@"'.format(examples['lion'].full_path()),
      '-DLLAMA="@0@"'.format(examples['llama'].full_path()),
      '-DOWN_MODEL="@0@"'.format(examples['own_model'].full_path()),
      '-DOWN_OPERATION="@0@"'.format(examples['own_operation'].full_path()),
      '-DTWO_LOSSES="@0@"'.format(examples['two_losses'].full_path()),
      '-DUNET3D="@0@"'.format(examples['unet3d'].full_path()),
    ],
    override_options: test_code,
  ),
  depends: [train_job, example_programs],
  env: {'CUDA_VISIBLE_DEVICES': ''},
  suite: 'process',
)
