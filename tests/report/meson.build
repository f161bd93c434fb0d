foreach name : ['model', 'timing', 'workload']
  test(
    'report-' + name,
    executable('test_' + name, f'test_@name@.c', dependencies: [workload_dep, cmocka]),
    suite: 'report',
  )
endforeach

answer = executable('test_answer', 'test_answer.cpp', dependencies: [report_dep, cmocka], override_options: untimed_cpp)
test('report-answer', answer, suite: 'report')
