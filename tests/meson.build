cmocka = dependency('cmocka', required: tests)
if not cmocka.found()
  subdir_done()
endif

foreach folder : ['c', 'kernels', 'machine', 'tune', 'report', 'fuzz']
  if fs.is_file(folder / 'meson.build') and (tools.allowed() or folder not in ['tune', 'report', 'fuzz'])
    subdir(folder)
  endif
endforeach
