tuner = static_library(
  'lowtri_tuner',
  'candidates.c',
  'options.c',
  'profile_writer.c',
  'progress.c',
  'search.c',
  'show.c',
  'targets.c',
  'trial.c',
  'tuning.c',
  dependencies: workload_dep,
)
tuner_dep = declare_dependency(link_with: tuner, dependencies: workload_dep)

lowtri_tune = executable('lowtri-tune', 'main.c', dependencies: tuner_dep, install: true)
