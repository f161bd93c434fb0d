# The reference and the random calls, which the fuzzer uses too.
oracle = static_library(
  'oracle',
  'formats.c',
  'gradients.c',
  'pages.c',
  'random_call.c',
  'random_rules.c',
  'reference.c',
  'result.c',
  'scene.c',
  'tensors.c',
  include_directories: internal_include,
)
