models = declare_dependency(
  link_with: static_library(
    'models',
    files(
      'cnn.cpp',
      'file/architecture.cpp',
      'file/document.cpp',
      'file/families.cpp',
      'file/layer_list.cpp',
      'file/layer_types.cpp',
      'file/network.cpp',
      'file/signature.cpp',
      'file/table.cpp',
      'file/words.cpp',
      'gpt.cpp',
      'mlp.cpp',
      'objective.cpp',
      'resnet.cpp',
    ),
    dependencies: [io, nn],
    # This code only records graphs, once.
    override_options: ['optimization=1'],
    gnu_symbol_visibility: hidden,
  ),
  dependencies: [io, nn],
)
