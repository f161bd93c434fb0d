dispatch_sources = files(
  'context.c',
  'error.c',
  'isa.c',
  'json_file.c',
  'pool.c',
  'quota.c',
  'seating.c',
  'tiling.c',
  'topology.c',
  'workspace.c',
)
