checkpoint = declare_dependency(
  link_with: static_library(
    'checkpoint',
    files(
      'folder_lock.cpp',
      'identity.cpp',
      'initial_weights.cpp',
      'migration.cpp',
      'records.cpp',
      'run.cpp',
      'run_folder.cpp',
      'run_state.cpp',
      'saved_weights.cpp',
      'store.cpp',
      'writer.cpp',
    ),
    dependencies: [json, step],
    override_options: cold_code,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: [json, step],
)
