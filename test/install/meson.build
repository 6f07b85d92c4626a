test(
  'boundary',
  executable(
    'test_boundary',
    files('boundary_test.cpp'),
    dependencies: [lockstep, test_support],
    gnu_symbol_visibility: hidden,
    override_options: unoptimized,
  ),
  suite: 'process',
)

test(
  'exports',
  find_program('python3'),
  args: [
    files('../../scripts/checks/exports.py'),
    lockstep_library,
    meson.project_source_root() / 'include',
  ],
  suite: 'process',
)

use_install = find_program('use_install.sh')
foreach use : ['train_app', 'tools', 'pkg-config', 'cmake', 'meson', 'headers']
  test(
    'installed_' + use,
    use_install,
    args: [meson.project_build_root(), use],
    depends: [bench_allreduce, train_app],
    env: {'CXX': cxx.cmd_array()[-1]},
    is_parallel: false,
    suite: 'process',
  )
endforeach
