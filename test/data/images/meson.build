test(
  'show_data',
  executable(
    'test_show_data',
    files('show_data_test.cpp'),
    cpp_args: [
      image_fixtures,
      '-DTRAIN_APP="@0@"'.format(train_app.full_path()),
      '-DIMAGENET_RECIPE="@0@"'.format(meson.project_source_root() / 'docs/examples/imagenet_resnet50.toml'),
    ],
    dependencies: [test_support, data],
    override_options: unoptimized,
  ),
  depends: train_app,
  env: {'CUDA_VISIBLE_DEVICES': '', 'OMPI_MCA_pml': 'ob1'},
  suite: 'process',
  is_parallel: false,
)
