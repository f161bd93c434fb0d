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
  'widened.c',
  include_directories: internal_include,
  gnu_symbol_visibility: 'hidden',  # or gcc inlines none of its small functions
)
