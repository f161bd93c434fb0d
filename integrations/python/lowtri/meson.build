# Named for the stable ABI by hand, which Meson does only from 1.3 on.
shared_module(
  '_native',
  files(
    '../native/activation.c',
    '../native/append.c',
    '../native/aten.c',
    '../native/attend.c',
    '../native/front.c',
    '../native/fused.c',
    '../native/module.c',
    '../native/openmp.c',
    '../native/rules.c',
    '../native/sdpa.c',
    '../native/short.c',
    '../native/tables.c',
    '../native/values.c',
    '../native/view.c',
  ),
  # PyTorch's exceptions pass through the kernels that activate() registers.
  c_args: ['-DPy_LIMITED_API=0x030A0000', '-fexceptions'],
  gnu_symbol_visibility: 'hidden',
  include_directories: internal_include,
  link_with: internals,
  link_args: keep_private,
  dependencies: python.dependency().partial_dependency(compile_args: true, includes: true),
  name_prefix: '',
  name_suffix: 'abi3.so',
  install: install_package,
  install_dir: wheel_prefix,
)

# Outside a wheel, copies beside the extension make the build folder importable.
if not install_package
  custom_target(
    input: onnxruntime_provider,
    output: '@PLAINNAME@',
    command: [python, '-c', 'import shutil, sys; shutil.copy(*sys.argv[1:])', '@INPUT@', '@OUTPUT@'],
    build_by_default: true,
  )
  custom_target(
    output: 'py.typed',
    command: [python, '-c', 'import shutil, sys; shutil.copytree(*sys.argv[1:], dirs_exist_ok=True)', '@CURRENT_SOURCE_DIR@', '@OUTDIR@'],
    build_by_default: true,
    build_always_stale: true,
  )
endif
