# The library is linked in whole and kept private, so that it cannot clash with another copy.
python.extension_module(
  '_native',
  files(
    '../native/descriptor.c',
    '../native/direct_append.c',
    '../native/direct_attend.c',
    '../native/key_spans.c',
    '../native/module.c',
    '../native/openmp.c',
    '../native/rules.c',
    '../native/tables.c',
    '../native/values.c',
    '../native/view.c',
  ),
  c_args: '-DPy_LIMITED_API=0x030A0000',
  gnu_symbol_visibility: 'hidden',
  include_directories: internal_include,
  link_with: internals,
  link_args: '-Wl,--exclude-libs,ALL',
  dependencies: python.dependency(),
  install: install_package,
  subdir: 'lowtri',
)

sources = files(
  '__init__.py',
  '_arguments.py',
  '_attention.py',
  '_batches.py',
  '_cache.py',
  '_context.py',
  '_dtypes.py',
  '_inspect.py',
  '_masks.py',
  '_merge.py',
  '_native.pyi',
  '_rules.py',
  '_tensors.py',
  'flash_attn.py',
  'py.typed',
)

# Outside a wheel, copies beside the extension make the build folder importable.
foreach source : sources
  if install_package
    python.install_sources(source, subdir: 'lowtri')
  else
    fs.copyfile(source)
  endif
endforeach

subdir('torch')
