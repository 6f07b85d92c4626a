checkpoint_sources = files(
  'checkpoints.cpp',
  'files.cpp',
  'folder_lock.cpp',
  'patience.cpp',
  'saved_weights.cpp',
  'store.cpp',
  'writer.cpp',
)
