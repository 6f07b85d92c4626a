sampling_sources = files(
  'by_example.cpp',
  'by_part.cpp',
  'cache.cpp',
  'concatenate.cpp',
  'functions.cpp',
  'loader.cpp',
  'permutation.cpp',
  'rank_tensors.cpp',
  'sampler.cpp',
  'selections.cpp',
  'source.cpp',
  'teams.cpp',
)
