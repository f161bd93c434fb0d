cmocka = dependency('cmocka', required: tests)
if not cmocka.found()
  subdir_done()
endif

foreach folder : ['c', 'kernels', 'machine', 'tune', 'report']
  if fs.is_file(folder / 'meson.build') and (tools.allowed() or folder not in ['tune', 'report'])
    subdir(folder)
  endif
endforeach
