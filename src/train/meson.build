subdir('checkpoints')
subdir('fit')

train_needs = [collectives, cpu, cuda, data, graph, io, json, optim]
train = declare_dependency(
  link_with: static_library(
    'train',
    files(
      'agreement.cpp',
      'backends.cpp',
      'buckets.cpp',
      'cores.cpp',
      'exact_accumulator.cpp',
      'executor.cpp',
      'feeder.cpp',
      'float_accumulator.cpp',
      'inputs.cpp',
      'local_rounds.cpp',
      'memory_plan.cpp',
      'mirror.cpp',
      'origin_log.cpp',
      'policy.cpp',
      'predictor.cpp',
      'reducer.cpp',
      'replayer.cpp',
      'replica.cpp',
      'run.cpp',
      'sampling.cpp',
      'state.cpp',
      'step_record.cpp',
      'stepper.cpp',
      'strategy.cpp',
      'summary.cpp',
      'trainer.cpp',
      'variables.cpp',
      'weights.cpp',
    ),
    checkpoint_sources,
    fit_sources,
    dependencies: train_needs,
    gnu_symbol_visibility: hidden,
  ),
  dependencies: train_needs,
)
