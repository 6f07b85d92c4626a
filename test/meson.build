# One program per module. The suite `unit` also runs under the sanitizers; `process` starts real
# jobs under mpirun.

# Timeouts only catch hangs. Meson's 30 s become 10 minutes, which holds on a loaded machine.
add_test_setup('patient', is_default: true, timeout_multiplier: 20)

# Test code gains little from the optimizer, and compiles several times faster without it.
unoptimized = ['optimization=0']
test_code = one_unit + unoptimized

test_support = declare_dependency(
  link_with: static_library(
    'test_support',
    files('support/main.cpp', 'support/process.cpp', 'support/temp_dir.cpp'),
    dependencies: [core, catch2],
    override_options: unoptimized,
  ),
  include_directories: include_directories('.'),
  dependencies: [core, catch2],
)

subdir('core')
subdir('io')
subdir('device')
subdir('cpu')
subdir('graph')
subdir('nn')
subdir('optim')
subdir('collectives')
subdir('data')
subdir('models')
subdir('train')
subdir('app')
subdir('runs')
subdir('cluster')
subdir('embedding')
subdir('insight')
subdir('install')
subdir('manual')
subdir('peers')
subdir('scaling')
subdir('setup')
subdir('fuzz')
subdir('cuda')
