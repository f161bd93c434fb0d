project('generate', 'c', default_options: ['c_std=c11'])

# An installed lowtri, or else a checkout in subprojects/lowtri.
lowtri = dependency('lowtri')

executable(
  'generate',
  'generate.c',
  dependencies: [lowtri, dependency('openmp'), meson.get_compiler('c').find_library('m')],
)
