# Optimized, since it checks many elements.
collective_trials = declare_dependency(
  link_with: static_library(
    'collective_trials',
    files('trials.cpp'),
    include_directories: include_directories('..'),
    dependencies: host_collectives,
    override_options: 'optimization=1',
  ),
  include_directories: include_directories('..'),
  dependencies: host_collectives,
)

# For a build folder that is set up with -Db_sanitize=thread.
test('races', executable('races', files('races.cpp'), dependencies: collective_trials), suite: 'races', timeout: 120)

collective_exercises = declare_dependency(
  link_with: static_library(
    'collective_exercises',
    files('exercises.cpp', 'device_rig.cpp'),
    include_directories: include_directories('..'),
    dependencies: collectives,
    override_options: cold_code,
  ),
  include_directories: include_directories('..'),
  dependencies: [collectives, collective_trials, delayed_device],
)

rank_program = executable(
  'rank_program',
  files('rank_program.cpp'),
  dependencies: collective_exercises,
  override_options: unoptimized,
)

host_program = executable(
  'host_program',
  files('host_program.cpp'),
  dependencies: [collectives, collective_trials, mpi],
  override_options: unoptimized,
)

# The fake is written against nccl.h, and its definitions take the place of the library's.
nccl_tests = []
if has_cuda
  fake_nccl = declare_dependency(
    link_whole: static_library(
      'fake_nccl',
      files('fake_nccl.cpp'),
      include_directories: include_directories('..'),
      dependencies: [device, cuda_headers],
      override_options: unoptimized,
    ),
    dependencies: [cuda_headers, delayed_device],
  )
  nccl_tests = declare_dependency(sources: files('nccl_test.cpp'), dependencies: fake_nccl)
endif

test(
  'collectives',
  executable(
    'test_collectives',
    files(
      'algorithms_test.cpp',
      'call_timer_test.cpp',
      'communicator_test.cpp',
      'device_collectives_test.cpp',
      'fabric_test.cpp',
      'failure_detector_test.cpp',
      'schedule_test.cpp',
    ),
    dependencies: [test_support, collective_exercises, nccl_tests],
    override_options: test_code,
  ),
  suite: 'unit',
  timeout: 120,
)

test(
  'collectives_mpi',
  executable(
    'test_collectives_mpi',
    files('mpi_test.cpp'),
    cpp_args: [
      '-DHOST_PROGRAM="@0@"'.format(host_program.full_path()),
      '-DRANK_PROGRAM="@0@"'.format(rank_program.full_path()),
    ],
    dependencies: test_support,
    override_options: unoptimized,
  ),
  depends: [host_program, rank_program],
  suite: 'process',
  timeout: 300,
)
