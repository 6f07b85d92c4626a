# The loops that the conformance suite spends its time in.
conformance_support = static_library(
  'conformance_support',
  files(
    'expected.cpp',
    'loss_reference.cpp',
    'map_reference.cpp',
    'norm_reference.cpp',
    'primitive_reference.cpp',
    'reference.cpp',
    'rig.cpp',
    'update_reference.cpp',
    'window_reference.cpp',
  ),
  dependencies: [device, test_support],
  override_options: one_unit + ['optimization=2'],
)

# Tests every kernel of any device. A back end's test program links it, and defines
# devices_under_test().
conformance = declare_dependency(
  link_whole: static_library(
    'conformance',
    files(
      'copies_test.cpp',
      'gemm_test.cpp',
      'layers_test.cpp',
      'losses_test.cpp',
      'map_test.cpp',
      'norms_test.cpp',
      'reductions_test.cpp',
      'updates_test.cpp',
      'windows_test.cpp',
    ),
    dependencies: [device, test_support],
    override_options: test_code,
  ),
  link_with: conformance_support,
  dependencies: [device, test_support],
)

delayed_device = declare_dependency(
  link_with: static_library(
    'delayed_device',
    files('delayed_device.cpp'),
    dependencies: cpu,
    include_directories: include_directories('..'),
    override_options: unoptimized,
  ),
  dependencies: cpu,
)
