checkpoint_sources = files(
  'checkpoints.cpp',
  'files.cpp',
  'folder_lock.cpp',
  'patience.cpp',
  'store.cpp',
  'writer.cpp',
)
