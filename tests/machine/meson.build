machine_test_dep = declare_dependency(
  link_with: static_library('machine_support', 'support.c', dependencies: [internals_dep, cmocka]),
  dependencies: [internals_dep, cmocka],
  compile_args: '-DSTORED_PROFILE="@0@"'.format(meson.current_source_dir() / 'profile-v1.json'),
)

under_the_pool = ['pthread_create', 'hwloc_set_thread_cpubind', 'sched_getcpu']

# Each test, with the functions that it stands in for.
foreach name, wrapped : {
  'callers': under_the_pool,
  'context': [
    'malloc', 'calloc', 'aligned_alloc', 'free',
    'hwloc_topology_init', 'hwloc_topology_load', 'hwloc_bitmap_alloc', 'json_tokener_new',
  ],
  'pinning': under_the_pool,
  'pool': under_the_pool,
  'profile_format': [],
  'profile_use': [],
  'quota': [],
  'recording': [],
  'topology': [],
}
  link_args = []
  foreach function : wrapped
    link_args += '-Wl,--wrap=' + function
  endforeach
  program = executable(
    'test_' + name,
    f'test_@name@.c',
    wrapped == under_the_pool ? 'pool_support.c' : [],
    dependencies: machine_test_dep,
    link_args: link_args,
    export_dynamic: name == 'pinning',  # it stands in for an OpenMP runtime too
  )
  test(name, program, suite: 'machine', timeout: 120)
endforeach

test(
  'unloading',
  executable('test_unloading', 'test_unloading.c', dependencies: dependency('dl')),
  args: shared_module('plugin', 'plugin.c', dependencies: internals_dep),
  suite: 'machine',
)
