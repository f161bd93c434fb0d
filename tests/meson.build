cmocka = dependency('cmocka', required: tests)
if not cmocka.found()
  subdir_done()
endif

subdir('oracle')
subdir('api')
subdir('kernels')
subdir('machine')
if tools.allowed()
  subdir('tune')
  subdir('report')
  subdir('fuzz')
endif
