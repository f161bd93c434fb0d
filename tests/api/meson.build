harness = static_library(
  'harness',
  'both_passes.c',
  'harness.c',
  'runners.c',
  include_directories: internal_include,
  dependencies: cmocka,
  link_with: amx_model,
)

counted_calls = '-Wl'
foreach name : ['malloc', 'calloc', 'realloc', 'aligned_alloc', 'posix_memalign', 'lowtri_allocate_aligned', 'lowtri_start_thread']
  counted_calls += ',--wrap=' + name
endforeach

# What a run under an emulator may leave out.
emulation_suites = {
  'bookkeeping': ['fast_paths', 'memory'],  # long calls, of which only counts are checked
  'no_dots': ['backward', 'stream', 'scattered', 'indices', 'sharing', 'weightless'],  # their f32 kernels are shared by all the tiers of one folder
}

# As Haswell, qemu flushes the subnormal f16 numbers that these make, so there they leave them out.
with_subnormals = ['append', 'random_calls', 'reproducible', 'backward', 'integer_gradients', 'outliers', 'indices', 'sharing']

# What reaches prefill's bf16 products runs on the model of AMX too.
on_the_model = ['random_calls', 'same_bits', 'backward', 'known_answers', 'integer_products', 'outliers', 'fast_paths', 'memory']

# The longest come first, so that no core waits at the end.
foreach name : [
  'outliers',
  'scattered',
  'backward',
  'random_calls',
  'same_bits',
  'reproducible',
  'known_answers',
  'integer_products',
  'integer_gradients',
  'append',
  'merge',
  'inspection',
  'fast_paths',
  'stream',
  'indices',
  'sharing',
  'weightless',
  'float_state',
  'memory',
  'refusals',
  'tensors',
]
  program = executable(
    'test_' + name,
    'test_' + name + '.c',
    link_with: [harness, oracle],
    link_args: name == 'memory' ? counted_calls : [],
    dependencies: [internals_dep, cmocka],
  )
  suites = ['c']
  foreach suite, members : emulation_suites
    suites += name in members ? suite : []
  endforeach
  foreach isa : name in ['refusals', 'tensors'] ? ['portable'] : tier_flags.keys()
    flushed = isa == 'avx2' and name in with_subnormals ? ['flushed'] : []
    test(name + '-' + isa, program, args: isa, suite: suites + flushed + isa, timeout: 600)
  endforeach
  if name in on_the_model and host_machine.cpu_family() == 'x86_64'
    test(name + '-amx-model', program, args: 'amx-model', suite: suites + 'amx-model', timeout: 600)
  endif
endforeach

if host_machine.cpu_family() == 'x86_64'
  program = executable(
    'test_tiles',
    'test_tiles.c',
    link_with: [harness, oracle],
    link_args: '-Wl,--wrap=lowtri_request_tiles',
    dependencies: [internals_dep, cmocka],
  )
  test('tiles', program, args: 'amx-model', suite: ['c', 'amx-model'], timeout: 600)
endif

executable('print_isa', 'print_isa.c', dependencies: lowtri_dep)
