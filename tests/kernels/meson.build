foreach isa, isa_dependency : tier_dependencies
  functions = static_library('inline_' + isa, 'inline_functions.c', dependencies: isa_dependency)
  program = executable(
    'test_arithmetic_' + isa,
    'test_arithmetic.c',
    link_with: functions,
    dependencies: [internals_dep, cmocka],
  )
  test('arithmetic-' + isa, program, args: isa, suite: ['kernels', isa], timeout: 120)
endforeach
