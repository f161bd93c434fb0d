sources = files(
  '__init__.py',
  '_arguments.py',
  '_attention.py',
  '_fallback.py',
  '_generation.py',
  '_internals.py',
  '_loading.py',
  '_mask.py',
  '_own_eager.py',
  '_patterns.py',
  '_serve.py',
  '_source.py',
  '_sparse.py',
  '_stand_in.py',
  '_store.py',
  '_symbols.py',
  'cache.py',
)

foreach source : sources
  if install_package
    python.install_sources(source, subdir: 'lowtri/torch/_transformers')
  else
    fs.copyfile(source)
  endif
endforeach
