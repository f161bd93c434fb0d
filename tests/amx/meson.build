# The AMX engine's own source, on a model of its instructions, for each width of x86's vectors.
modelled_engines = []
foreach tier : host_machine.cpu_family() == 'x86_64' ? ['avx2', 'avx512'] : []
  modelled_engines += static_library(
    'amx_model_' + tier,
    dot_sources['tiles'],
    c_args: tier_arguments[tier] + ['-UTIER_NAME', f'-DTIER_NAME="model_@tier@"'],
    dependencies: sleef,
    include_directories: [include_directories('.'), tier_includes[tier]],
  )
endforeach

amx_model = static_library(
  'amx_model',
  'model.c',
  'modelled_tier.c',
  include_directories: internal_include,
  link_whole: modelled_engines,
)
