foreach source : files(
  '__init__.py',
  '__main__.py',
  '_contest.py',
  '_genai.py',
  '_generation.py',
  '_llama.py',
  '_onnx.py',
  '_table.py',
  '_timing.py',
  '_transformers.py',
)
  if install_package
    python.install_sources(source, subdir: 'lowtri/compare')
  else
    fs.copyfile(source)
  endif
endforeach
