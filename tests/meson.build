cmocka = dependency('cmocka', required: tests)
if not cmocka.found()
  subdir_done()
endif

if system == 'windows' # the tests start threads of their own with MinGW's pthreads
  cmocka = declare_dependency(dependencies: cmocka, link_args: '-l:libwinpthread.a')
endif

subdir('oracle')
subdir('amx')
subdir('api')
subdir('kernels')
subdir(system == 'windows' ? 'windows' : 'machine')
if tools.allowed() and system == 'linux'
  subdir('tune')
  subdir('report')
  subdir('fuzz')
endif
