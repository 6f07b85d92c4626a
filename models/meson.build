models = declare_dependency(
  link_with: static_library(
    'models',
    files(
      'classifiers.cpp',
      'file/architecture.cpp',
      'file/families.cpp',
      'file/inputs.cpp',
      'file/layer_list.cpp',
      'file/layer_types.cpp',
      'file/network.cpp',
      'file/sequence_layers.cpp',
      'file/spatial_layers.cpp',
      'file/table.cpp',
      'gpt.cpp',
      'objective.cpp',
      'resnet.cpp',
    ),
    dependencies: [io, nn],
    override_options: cold_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: [io, nn],
)
