allocation_counter = files('../data/allocations.cpp')

test(
  'embedding',
  executable(
    'test_embedding',
    files('predictor_test.cpp'),
    allocation_counter,
    dependencies: [test_support, train, models],
    override_options: test_code,
  ),
  suite: 'unit',
)

simulation = executable(
  'simulation',
  files('simulation.cpp'),
  dependencies: [lockstep, mpi, dependency('openmp')],
  override_options: test_code,
)

test(
  'embedding_programs',
  executable(
    'test_embedding_programs',
    files('programs_test.cpp'),
    cpp_args: [
      '-DEIGEN_REGRESSION="@0@"'.format(examples['eigen_regression'].full_path()),
      '-DIMAGES="@0@"'.format(meson.current_source_dir() / '../data/files/fixtures/images'),
      '-DSIMULATION="@0@"'.format(simulation.full_path()),
      '-DSURROGATE="@0@"'.format(examples['surrogate'].full_path()),
      '-DTRAIN_APP="@0@"'.format(train_app.full_path()),
    ],
    dependencies: [lockstep, test_support],
    override_options: test_code,
  ),
  depends: [examples['eigen_regression'], examples['surrogate'], simulation, train_app],
  env: {
    # These tests are about CPUs, also on a machine with a GPU.
    'CUDA_VISIBLE_DEVICES': '',
    # A use of freed memory then crashes, inside MPI too.
    'MALLOC_PERTURB_': '165',
    'OMPI_MCA_pml': 'ob1',
    'OMPI_MCA_ess_singleton_isolated': '1',
  },
  suite: 'process',
  is_parallel: false,
  timeout: 120,
)
