tuner = static_library(
  'lowtri_tuner',
  'candidates.c',
  'coverage.c',
  'crossover.c',
  'options.c',
  'outcome.c',
  'profile_writer.c',
  'progress.c',
  'search.c',
  'show.c',
  'stand_in.c',
  'targets.c',
  'trial.c',
  'tuning.c',
  dependencies: workload_dep,
)
tuner_dep = declare_dependency(link_with: tuner, dependencies: workload_dep)

lowtri_tune = executable('lowtri-tune', 'main.c', dependencies: tuner_dep, install: true, install_dir: tool_dir)
