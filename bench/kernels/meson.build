# A developer's tool: built only when it is named, and never installed.
google_benchmark = dependency('benchmark', version: '>=1.7', method: 'pkg-config', required: false)
if not (google_benchmark.found() and add_languages('cpp', required: false, native: false))
  subdir_done()
endif

# Only these are compiled with a tier's flags, so that the program runs on any CPU.
tier_micros = []
foreach tier, dependency : tier_dependencies
  tier_micros += static_library(
    'micro_' + tier,
    'micro.c',
    dependencies: dependency,
    override_options: ['optimization=1'],
    build_by_default: false,
  )
endforeach

executable(
  'lowtri-bench',
  'calls.cpp',
  'main.cpp',
  'micro_sizes.cpp',
  'suite.cpp',
  link_whole: tier_micros,
  dependencies: [workload_dep, google_benchmark],
  # What is timed is in the library, and optimising this further would only lengthen its build.
  override_options: ['optimization=1', 'cpp_std=c++17'],
  build_by_default: false,
)
