sampling_sources = files(
  'hold_out.cpp',
  'loader.cpp',
  'permutation.cpp',
  'sampler.cpp',
)
