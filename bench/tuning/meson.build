executable(
  'lowtri-tuning-bench',
  ['main.cpp', 'pool_rows.cpp', 'scaling_model.cpp', 'tuner_rows.cpp'],
  objects: lowtri_tune.extract_objects('show.cpp', 'targets.cpp'),
  dependencies: [tuner_dep, command_dep],
  override_options: untimed_cpp,
  build_by_default: false,
)
