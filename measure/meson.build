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

workload = static_library(
  'lowtri_workload',
  'check.c',
  'config.c',
  'model.c',
  'model_layers.c',
  'probe.c',
  'shape.c',
  'timing.c',
  'workload.c',
  objects: probe_objects,
  dependencies: internals_dep,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
workload_dep = declare_dependency(link_with: workload, dependencies: internals_dep)

# It keeps its copy of the library to itself, so that it can share a process with another.
shared_module(
  'lowtri_probes',
  'probe_module.c',
  dependencies: workload_dep,
  link_args: '-Wl,--exclude-libs,ALL',
)
