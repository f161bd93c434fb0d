# Only these are compiled with a tier's flags, so that the programs run on any CPU.
tier_checks = []
foreach tier, dependency : tier_dependencies
  tier_checks += static_library('checks_' + tier, 'kernel_checks.c', 'vector_checks.c', dependencies: dependency)
endforeach

programs = {
  'arithmetic': executable('test_arithmetic', 'test_arithmetic.c', link_whole: tier_checks, dependencies: [internals_dep, cmocka]),
  'checkasm': executable('checkasm', 'checkasm.c', link_whole: tier_checks, link_with: oracle, dependencies: internals_dep),
}

foreach name, program : programs
  foreach tier : tier_flags.keys()
    if name != 'checkasm' or tier != 'portable'
      flushed = tier == 'avx2' and name == 'checkasm' ? ['flushed'] : []
      test(f'@name@-@tier@', program, args: tier, suite: ['kernels', tier] + flushed, timeout: 120)
    endif
  endforeach
endforeach
