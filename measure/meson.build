# A probe measures the hardware, so it is optimised whatever the build.
probe_objects = []
foreach tier, flags : tier_flags
  # The baseline instruction set's peak is without FMA, as the portable kernels are.
  contraction = tier == 'portable' ? 'off' : 'fast'
  probe_objects += static_library(
    'probe_loops_' + tier,
    'timing/probe_loops.c',
    c_args: [f'-ffp-contract=@contraction@', f'-DPROBE_ISA="@tier@"', f'-DPROBE_LOOPS=lowtri_probes_@tier@'] + flags,
    include_directories: internal_include,
    override_options: ['optimization=2'],
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ).extract_all_objects(recursive: false)
endforeach

measure_dependencies = [internals_dep, system == 'windows' ? cc.find_library('shlwapi') : []]

# Its symbols are visible, so that the shim can export them.
measure = static_library(
  'lowtri_measure',
  'check/check.c',
  'check/reference.c',
  'config/doubts.c',
  'config/families.c',
  'config/heads.c',
  'config/layers.c',
  'config/model.c',
  'config/patches.c',
  'config/values.c',
  'shapes/recording.c',
  'shapes/shape.c',
  'shapes/workload.c',
  'timing/forecast.c',
  'timing/probe.c',
  'timing/rounds.c',
  'timing/statistics.c',
  os_tool_sources,
  objects: probe_objects,
  dependencies: measure_dependencies,
  pic: true,
)
workload_dep = declare_dependency(link_with: measure, dependencies: measure_dependencies)

shared_module(
  'lowtri_shim',
  'shim.c',
  objects: measure.extract_all_objects(recursive: true),
  dependencies: measure_dependencies,
  link_args: keep_private,
)

subdir('command')
