sources = files(
  '__init__.py',
  '__main__.py',
  '_activation.py',
  '_attention.py',
  '_autograd.py',
  '_flash.py',
  '_fusion.py',
  '_kernels.py',
  '_multi_head.py',
  '_onnx.py',
  '_op.py',
  '_op_call.py',
  '_recomputation.py',
  '_routing.py',
  '_sdpa.py',
  '_second_order.py',
  '_snapshots.py',
  '_stats.py',
  '_switch.py',
  'distributed.py',
)

foreach source : sources
  if install_package
    python.install_sources(source, subdir: 'lowtri/torch')
  else
    fs.copyfile(source)
  endif
endforeach

subdir('_transformers')
