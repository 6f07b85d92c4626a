# Tests every operation, layer and loss on any device. A back end's test program links it, and
# defines devices_under_test().
layer_checks = declare_dependency(
  link_whole: static_library(
    'layer_checks',
    files(
      'fusion_test.cpp',
      'layers_test.cpp',
      'losses_test.cpp',
      'math_test.cpp',
      'reductions_test.cpp',
      'reshape_test.cpp',
      'spatial_test.cpp',
    ),
    dependencies: [nn, test_support],
    override_options: unoptimized,
  ),
  # The loops that the checks spend their time in.
  link_with: static_library(
    'layer_check_support',
    files('array.cpp', 'layer_check.cpp', 'run_layer.cpp'),
    dependencies: [nn, test_support],
    override_options: one_unit + ['optimization=1'],
  ),
  dependencies: [nn, test_support],
)

test(
  'nn',
  executable(
    'test_nn',
    files('cpu_devices.cpp', 'gradient_test.cpp', 'spatial_rules_test.cpp'),
    dependencies: [graph_harness, json, layer_checks],
    cpp_args: '-DFIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures'),
    override_options: unoptimized,
  ),
  suite: 'unit',
)
