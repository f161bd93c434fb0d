foreach name : ['model', 'timing', 'workload']
  test(
    'report-' + name,
    executable('test_' + name, f'test_@name@.c', dependencies: [workload_dep, cmocka]),
    suite: 'report',
  )
endforeach
