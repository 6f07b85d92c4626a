app_needs = [train, models, fmt]

# From the command line, config files and recipes to the library's options.
app_options = static_library(
  'app_options',
  files(
    'adapters.cpp',
    'catalog.cpp',
    'command_line.cpp',
    'config_file.cpp',
    'data_options.cpp',
    'flag_names.cpp',
    'help.cpp',
    'language.cpp',
    'library_options.cpp',
    'optimizers.cpp',
    'options.cpp',
    'resolve.cpp',
    'value.cpp',
  ),
  dependencies: [app_needs, json],
  override_options: cold_code,
  gnu_symbol_visibility: hidden,
)

# The commands, and what they read: data, runs and pretrained weights.
app_commands = static_library(
  'app',
  files(
    'app.cpp',
    'commands/doctor.cpp',
    'commands/eval.cpp',
    'commands/export.cpp',
    'commands/generate.cpp',
    'commands/predict.cpp',
    'commands/show_data.cpp',
    'commands/train.cpp',
    'commands/trained_model.cpp',
    'data/checks.cpp',
    'data/labels.cpp',
    'data/open.cpp',
    'embed.cpp',
    'hub_config.cpp',
    'pretrained.cpp',
    'runs/origin.cpp',
    'runs/saved_run.cpp',
    'runs/split.cpp',
  ),
  dependencies: [app_needs, json],
  override_options: cold_code,
  gnu_symbol_visibility: hidden,
)

# `doctor --full`. An install has no other modules from PyTorch to check, so it holds two of the tests'.
app_doctor = static_library(
  'app_doctor',
  files(
    'doctor/cases.cpp',
    'doctor/child.cpp',
    'doctor/full.cpp',
    'doctor/host.cpp',
    'doctor/report.cpp',
    'doctor/training.cpp',
    'doctor/workloads.cpp',
  ),
  custom_target(
    input: files('../../test/torch/fixtures/language.pt2', '../../test/torch/fixtures/layers.pt2'),
    output: 'embedded_files.cpp',
    command: [find_program('python3'), files('doctor/embed_files.py'), '@OUTPUT@', '@INPUT@'],
  ),
  dependencies: [app_needs, json, dependency('dl')],
  override_options: cold_code,
  gnu_symbol_visibility: hidden,
)

app = declare_dependency(link_with: [app_commands, app_doctor, app_options], dependencies: app_needs)
