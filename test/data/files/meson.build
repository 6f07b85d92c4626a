files_fixtures = '-DLOCKSTEP_FILES_FIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures')

test(
  'files',
  executable(
    'test_files',
    files(
      'cache_test.cpp',
      'changes_test.cpp',
      'class_folders_test.cpp',
      'fields_test.cpp',
      'formats_test.cpp',
      'hdf5_test.cpp',
      'large_arrays_test.cpp',
      'overlap_test.cpp',
      'patterns_test.cpp',
      'ranks_test.cpp',
      'record_contents_test.cpp',
      'storage_test.cpp',
      'windows_test.cpp',
    ),
    cpp_args: files_fixtures,
    dependencies: [test_support, data, hdf5, threads, dependency('libarchive'), dependency('zlib')],
    override_options: test_code,
  ),
  suite: 'unit',
  timeout: 120,
)

test(
  'same_weights',
  executable(
    'test_same_weights',
    files('same_weights_test.cpp'),
    cpp_args: [files_fixtures, '-DTRAIN_APP="@0@"'.format(train_app.full_path())],
    dependencies: [test_support, data],
    override_options: unoptimized,
  ),
  depends: train_app,
  env: {'CUDA_VISIBLE_DEVICES': ''},
  suite: 'process',
  timeout: 120,
)
