# They see what a user sees: the public headers and the shared library.
needs = {
  'callbacks': [],
  'distill': [],
  'eigen_regression': [dependency('eigen3', include_type: 'system')],
  'lion': [],
  'llama': [],
  'own_app': [],
  'own_model': [],
  'own_operation': [],
  'own_source': [],
  'surrogate': [mpi],
  'two_losses': [],
  'unet3d': [],
}
examples = {}
example_programs = []
foreach name, others : needs
  example = executable(
    name,
    name + '.cpp',
    dependencies: [lockstep, others],
    build_by_default: catch2.found(),
  )
  examples += {name: example}
  example_programs += example
endforeach
