files_sources = files(
  'agreement.cpp',
  'classes.cpp',
  'contents.cpp',
  'file_set.cpp',
  'listing.cpp',
  'names.cpp',
  'patterns.cpp',
  'together.cpp',
  'unpack.cpp',
)
files_needs = []
