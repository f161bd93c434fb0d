# ONNX Runtime's own archives and conda-forge's package keep the headers at different depths.
headers = get_option('onnxruntime')
if headers != ''
  header_flags = []
  foreach folder : ['', 'include', 'include/onnxruntime', 'include/onnxruntime/core/session']
    if fs.is_file(headers / folder / 'onnxruntime_ep_c_api.h')
      header_flags = ['-isystem' + headers / folder]
    endif
  endforeach
  if header_flags.length() == 0
    error('onnxruntime is', headers, 'which holds no headers of ONNX Runtime 1.24 or newer')
  endif
  static_library('check_slots', 'host/check_slots.c', c_args: header_flags)
endif

# Built as the kernels are, once for each folder of vector operations.
vector_steps = []
simd_of_tiers = []
foreach name, tier_dependency : tier_dependencies
  simd = tiers[name]['simd']
  simd_of_tiers += f'X(@name@, @simd@)'
  if name == simd
    vector_steps += static_library(
      'steps_' + name,
      files('scores/vector/product.c', 'scores/vector/rows.c'),
      c_args: kernel_flags,
      dependencies: tier_dependency,
      gnu_symbol_visibility: 'hidden',
      pic: true,
    )
  endif
endforeach

# It carries its own copy of lowtri. In a wheel it lies beside the module that registers it.
onnxruntime_provider = shared_module(
  'lowtri-onnxruntime',
  files(
    'factory.c',
    'host/claim.c',
    'host/graph.c',
    'host/report.c',
    'host/run.c',
    'host/warnings.c',
    'nodes/forms.c',
    'nodes/group_cache.c',
    'nodes/group_query.c',
    'nodes/heads.c',
    'nodes/multi_head.c',
    'nodes/rotary.c',
    'nodes/rows.c',
    'nodes/standard.c',
    'provider.c',
    'scores/choice.c',
    'scores/steps.c',
    'scores/terms.c',
    'spelled/absorb.c',
    'spelled/gain.c',
    'spelled/match.c',
    'spelled/moves.c',
    'spelled/rank.c',
    'spelled/replay.c',
    'spelled/view.c',
  ),
  c_args: ['-DTIERS(X)=' + ' '.join(simd_of_tiers)],
  include_directories: internal_include,
  dependencies: library_dependencies,
  gnu_symbol_visibility: 'hidden',
  link_with: [vector_steps, internals],
  link_args: keep_private,
  install: get_option('python') or headers != '',
  install_dir: get_option('python') ? wheel_prefix : get_option('libdir'),
)
