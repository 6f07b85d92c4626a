sampling_sources = files(
  'by_part.cpp',
  'concatenate.cpp',
  'loader.cpp',
  'lookahead.cpp',
  'overlap.cpp',
  'pipeline.cpp',
  'sampler.cpp',
  'selections.cpp',
)
sampling_code = warm_code
