subdir('simd')
subdir('formats')
subdir('contract')

# Built once for each folder of vector operations, with the flags of the tier of that name.
simd_sources = files(
  'backward/backward.c',
  'backward/correction.c',
  'backward/engines/f32.c',
  'backward/key_sums.c',
  'backward/rows.c',
  'backward/scores.c',
  'base/cache_rows.c',
  'formats/convert.c',
  'masks/classify.c',
  'masks/count.c',
  'masks/dense.c',
  'masks/row_set.c',
  'masks/scattered.c',
  'masks/weightless.c',
  'prefill/engines/f32.c',
  'prefill/guard.c',
  'prefill/judge.c',
  'prefill/panel.c',
  'prefill/prefill.c',
  'prefill/rescore.c',
  'prefill/softmax.c',
  'softmax/finish.c',
  'softmax/scores.c',
  'stream/decode.c',
  'stream/engines/f32_pv.c',
  'stream/engines/f32_qk.c',
  'stream/engines/ordered.c',
  'stream/engines/panel.c',
  'stream/lists.c',
  'stream/lookahead.c',
  'stream/reading.c',
  'stream/softmax.c',
)
# The dot products, and what a tier builds for each.
dot_sources = {
  'int16': files('backward/engines/int16.c', 'prefill/engines/int16.c'),
  'int8': files('stream/engines/int8.c', 'stream/engines/int8_pv.c', 'stream/engines/int8_qk.c'),
  'quick_int8': files('prefill/engines/int8.c'),  # in one instruction, so faster than int16
  'bf16': files('prefill/engines/bf16.c'),
  'tiles': files('prefill/engines/amx.c'),  # in place of prefill's bf16
  'matrix': [],  # prefill's bf16 and int8 multiply 2 x 2 matrices
}

# The decode products hold a loop nest for each row count. Past 100 loops in a function, gcc stops
# allocating registers loop by loop, and spills pointers in the hottest ones.
kernel_flags = cc.get_id() == 'gcc' ? ['--param=ira-max-loops-num=2000'] : []
# Otherwise a change to one kernel moves the loops of the others, and their speed by a few percent.
kernel_flags += cc.get_id() == 'gcc' and host_machine.cpu_family() == 'x86_64' ? ['-falign-loops=64'] : []
# A profiler needs only lines, and tracking variables through the unrolled loops takes half as long again.
kernel_flags += get_option('debug') and get_option('optimization') == '3' ? ['-g1'] : []

kernel_objects = []
tier_arguments = {}
tier_includes = {}
tier_dependencies = {}
foreach name, flags : tier_flags
  tier = tiers[name]
  simd = tier['simd']
  sources = files('kernel_set.c') + (name == simd ? simd_sources : [])
  sources += name == 'portable' ? [lookup_tables] : []  # one copy serves all
  base = tier.get('base', name)
  borrowed_dots = base == name ? [] : tiers[base]['dots']
  defines = [f'-DSIMD_NAME="@simd@"', f'-DDOTS_NAME="@base@"', f'-DTIER_NAME="@name@"']
  foreach dot, own_sources : dot_sources
    has_dot = dot in tier.get('dots', [])
    sources += has_dot and dot not in borrowed_dots ? own_sources : []
    defines += '-DHAS_@0@_DOT=@1@'.format(dot.to_upper(), has_dot.to_int())
  endforeach
  # A header in an earlier folder hides a later one of that name.
  folders = ['simd' / simd] + (tier.get('arch', '') == 'x86_64' ? ['simd/x86'] : []) + ['simd/common']
  tier_arguments += {name: flags + defines}
  tier_includes += {name: [include_directories(folders), internal_include]}
  tier_dependencies += {
    name: declare_dependency(
      compile_args: tier_arguments[name],
      include_directories: tier_includes[name],
      dependencies: sleef,
    ),
  }
  kernel_objects += static_library(
    'kernels_' + name,
    sources,
    c_args: kernel_flags,
    dependencies: tier_dependencies[name],
    gnu_symbol_visibility: 'hidden',
    pic: true,
    build_by_default: false,
  ).extract_all_objects(recursive: false)
endforeach
