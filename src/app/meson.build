subdir('cluster')
subdir('data')
subdir('runs')
subdir('show_data')

app_needs = [train, models, fmt]
app = declare_dependency(
  link_with: static_library(
    'app',
    files(
      'app.cpp',
      'catalog.cpp',
      'command_line.cpp',
      'config_file.cpp',
      'eval.cpp',
      'generate.cpp',
      'help.cpp',
      'hub_config.cpp',
      'labels.cpp',
      'language.cpp',
      'options.cpp',
      'predict.cpp',
      'pretrained.cpp',
      'program.cpp',
      'rates.cpp',
      'resolve.cpp',
      'saved_run.cpp',
      'suggestions.cpp',
      'train.cpp',
      'trained_model.cpp',
      'value.cpp',
      'wiring.cpp',
    ),
    app_cluster_sources,
    app_data_sources,
    app_runs_sources,
    app_show_data_sources,
    dependencies: [app_needs, dependency('CLI11', include_type: 'system'), json],
    # This code runs once, and its header-only libraries take long to optimize.
    override_options: ['optimization=1'],
    gnu_symbol_visibility: hidden,
  ),
  dependencies: app_needs,
)
