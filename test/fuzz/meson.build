# scripts/fuzz links its programs as this one is linked, with instrumented parsers in front.
test(
  'fuzz_seeds',
  executable(
    'test_fuzz_seeds',
    files(
      'entry.cpp',
      'formats.cpp',
      'named_arrays.cpp',
      'seeds_test.cpp',
      'settings.cpp',
      'stores.cpp',
      'support.cpp',
      'torch.cpp',
    ),
    cpp_args: [
      '-DLOCKSTEP_FUZZ_SEEDS="@0@"'.format(meson.current_source_dir() / 'seeds'),
      '-DLOCKSTEP_FUZZ_TARGET=arrays',
    ],
    dependencies: [test_support, app],
    override_options: test_code,
  ),
  suite: 'unit',
)
