sampling_sources = files(
  'by_example.cpp',
  'by_part.cpp',
  'hold_out.cpp',
  'loader.cpp',
  'permutation.cpp',
  'sampler.cpp',
  'source.cpp',
  'teams.cpp',
)
