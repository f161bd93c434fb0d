dispatch_sources = files(
  'error.c',
  'isa.c',
)
