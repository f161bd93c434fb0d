foreach source : files('__init__.py', '_implementation.py')
  if install_package
    python.install_sources(source, subdir: 'lowtri/torch/_transformers')
  else
    fs.copyfile(source)
  endif
endforeach
