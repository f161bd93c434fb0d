foreach source : files('__init__.py', '_op.py', '_sdpa.py', 'distributed.py')
  if install_package
    python.install_sources(source, subdir: 'lowtri/torch')
  else
    fs.copyfile(source)
  endif
endforeach

subdir('_transformers')
