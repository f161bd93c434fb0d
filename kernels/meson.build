subdir('simd')
subdir('formats')
subdir('contract')

kernel_sources = files(
  'base/cache_rows.c',
  'decode/decode.c',
  'decode/pv.c',
  'decode/qk.c',
  'decode/softmax.c',
  'decode/stream.c',
  'few_rows/few_rows.c',
  'few_rows/products.c',
  'formats/convert.c',
  'kernel_set.c',
  'masks/classify.c',
  'masks/count.c',
  'masks/dense.c',
  'masks/row_set.c',
  'prefill/engines/f32.c',
  'prefill/panel.c',
  'prefill/prefill.c',
  'prefill/softmax.c',
  'softmax/finish.c',
  'softmax/scores.c',
)
# What only the tiers with that dot product build.
dot_sources = {
  'bf16': files('prefill/engines/bf16.c'),
  'int8': files('decode/int8_query.c'),
}

# The decode products hold a loop nest for each type and row count. Past 100 loops in a function, gcc
# stops allocating registers loop by loop, and spills pointers in the hottest ones.
kernel_flags = cc.get_id() == 'gcc' ? ['--param=ira-max-loops-num=2000'] : []

kernel_objects = []
tier_dependencies = {}
foreach name, flags : tier_flags
  sources = kernel_sources
  defines = [f'-DTIER_NAME="@name@"']
  foreach dot, own_sources : dot_sources
    has_dot = dot in tiers[name].get('dots', [])
    sources += has_dot ? own_sources : []
    defines += '-DHAS_@0@_DOT=@1@'.format(dot.to_upper(), has_dot.to_int())
  endforeach
  # A header in the tier's own folder hides the common one of that name.
  folders = include_directories('simd' / tiers[name]['simd'], 'simd/common')
  tier_dependencies += {
    name: declare_dependency(
      compile_args: flags + defines,
      include_directories: [folders, internal_include],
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
