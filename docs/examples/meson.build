# They see what a user sees: the public headers and the shared library.
needs = {
  'callbacks': [],
  'eigen_regression': [dependency('eigen3', include_type: 'system')],
  'own_app': [],
  'own_model': [],
  'own_operation': [],
  'own_source': [],
  'surrogate': [mpi],
  'two_losses': [],
}
examples = {}
foreach name, others : needs
  examples += {name: executable(name, name + '.cpp', dependencies: [lockstep, others])}
endforeach
