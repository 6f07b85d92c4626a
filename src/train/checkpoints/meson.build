checkpoint_sources = files(
  'files.cpp',
  'folder_lock.cpp',
  'patience.cpp',
  'store.cpp',
)
