# A probe measures the hardware, so it is optimised whatever the build.
probe_objects = []
foreach tier, flags : tier_flags
  # The baseline instruction set's peak is without FMA, as the portable kernels are.
  contraction = tier == 'portable' ? 'off' : 'fast'
  probe_objects += static_library(
    'probe_loops_' + tier,
    'probe_loops.c',
    c_args: [f'-ffp-contract=@contraction@', f'-DPROBE_ISA="@tier@"', f'-DPROBE_LOOPS=lowtri_probes_@tier@'] + flags,
    include_directories: internal_include,
    override_options: ['optimization=2'],
    gnu_symbol_visibility: 'hidden',
    pic: true,
  ).extract_all_objects(recursive: false)
endforeach

# Its symbols are visible, so that the shim can export them.
measure = static_library(
  'lowtri_measure',
  'check.c',
  'config.c',
  'flags.c',
  'forecast.c',
  'model.c',
  'model_doubts.c',
  'model_families.c',
  'model_heads.c',
  'model_layers.c',
  'model_patches.c',
  'names.c',
  'probe.c',
  'recording.c',
  'reference.c',
  'shape.c',
  'statistics.c',
  'timing.c',
  'weights_file.c',
  'workload.c',
  os_tool_sources,
  objects: probe_objects,
  dependencies: internals_dep,
  pic: true,
)
workload_dep = declare_dependency(link_with: measure, dependencies: internals_dep)

shared_module(
  'lowtri_shim',
  'shim.c',
  objects: measure.extract_all_objects(recursive: true),
  dependencies: internals_dep,
  link_args: keep_private,
)
