modules_test = declare_dependency(
  sources: [files('conformance_test.cpp'), module_list],
  dependencies: [conformance, module_loader, runtime],
)

test(
  'module_jobs',
  find_program('python3'),
  args: [files('jobs_test.py'), '--verbose'],
  env: quick_mpi + {'TRAIN_APP': train_app.full_path(), 'CPU_ARCH': cpu_arch},
  depends: train_app,
  is_parallel: false,
  suite: 'process',
  timeout: 120,
)
