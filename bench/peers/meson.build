shared_module(
  'lowtri_peers',
  'native.c',
  dependencies: workload_dep,
  link_args: '-Wl,--exclude-libs,ALL',
)
