probe_flags = {'portable': ['-ffp-contract=off']}
if host_machine.cpu_family() == 'x86_64'
  probe_flags += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': ['-mavx512f'],
    'avx512bf16': ['-mavx512f', '-mavx512bf16'],
  }
elif host_machine.cpu_family() == 'aarch64'
  probe_flags += {'neon': [], 'neonbf16': ['-march=armv8.2-a+bf16']}
endif

# A probe measures the hardware, so it is optimised whatever the build.
probe_objects = []
foreach isa, flags : probe_flags
  probe_objects += static_library(
    'probe_loops_' + isa,
    'probe_loops.c',
    c_args: ['-ffp-contract=fast', f'-DPROBE_ISA="@isa@"', f'-DPROBE_LOOPS=lowtri_probes_@isa@'] + flags,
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
