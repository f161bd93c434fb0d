foreach name, wrapped : {
  'profile_writer': '--wrap=fsync',
  'search': '--wrap=clock_gettime,--wrap=lowtri_workload_create,--wrap=lowtri_workload_run,--wrap=lowtri_check_call',
}
  program = executable(
    'test_' + name,
    f'test_@name@.c',
    dependencies: [machine_test_dep, tuner_dep],
    link_args: '-Wl,' + wrapped,
  )
  test(name, program, suite: 'tune', timeout: 120)
endforeach
