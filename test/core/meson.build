test(
  'core',
  executable(
    'test_core',
    files('random_test.cpp', 'tensor_test.cpp'),
    dependencies: test_support,
    override_options: test_code,
  ),
  suite: 'unit',
)
