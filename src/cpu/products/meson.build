matmul_sources = files('matmul.cpp', 'matrix.cpp', 'microkernel.cpp', 'vectors.cpp', '../amx/self_check.cpp')
product_sources = matmul_sources + files(
  'conv.cpp',
  'direct.cpp',
  'linear.cpp',
  'onednn.cpp',
  'winograd.cpp',
  'winograd_transforms.cpp',
)
