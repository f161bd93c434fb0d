tuner = static_library(
  'lowtri_tuner',
  'candidates.c',
  'crossover.c',
  'profile_writer.c',
  'search.c',
  'stand_in.c',
  'trial.c',
  dependencies: workload_dep,
)
tuner_dep = declare_dependency(link_with: tuner, dependencies: workload_dep)

lowtri_tune = executable(
  'lowtri-tune',
  ['main.cpp', 'outcome.cpp', 'show.cpp', 'targets.cpp', 'tuning.cpp'],
  dependencies: [tuner_dep, command_dep],
  override_options: untimed_cpp,
  install: true,
  install_dir: tool_dir,
)
