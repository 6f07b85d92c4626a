files_sources = files(
  'array_files.cpp',
  'cache.cpp',
  'cifar10.cpp',
  'classes.cpp',
  'file_names.cpp',
  'file_set.cpp',
  'image_folder.cpp',
  'listing.cpp',
  'manifest.cpp',
  'npz.cpp',
  'open_files.cpp',
  'paths.cpp',
  'record_source.cpp',
  'record_type.cpp',
  'records.cpp',
  'remote.cpp',
  'tfrecord.cpp',
  'url_patterns.cpp',
  'webdataset.cpp',
)
files_needs = [
  dependency('protobuf-lite', include_type: 'system'),
]
