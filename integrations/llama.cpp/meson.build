ggml = get_option('llama_cpp') / 'ggml'
if not fs.is_file(ggml / 'src/ggml-cpu/ggml-cpu-impl.h')
  error('llama_cpp is', get_option('llama_cpp'), 'which holds no ggml/src/ggml-cpu/ggml-cpu-impl.h')
endif

ggml_headers = []
foreach folder : ['include', 'src', 'src/ggml-cpu']
  ggml_headers += '-isystem' + ggml / folder
endforeach

# The version and commit that a build of this tree reports.
ggml_version = []
foreach line : fs.read(ggml / 'CMakeLists.txt').split('\n')
  foreach part : ['MAJOR', 'MINOR', 'PATCH']
    if line.startswith(f'set(GGML_VERSION_@part@ ')
      ggml_version += line.split()[1].strip(')')
    endif
  endforeach
endforeach
if ggml_version.length() != 3
  error(ggml / 'CMakeLists.txt', 'gives no version: this llama.cpp is too old')
endif
ggml_commit = 'unknown'
git = find_program('git', required: false)
if git.found()
  head = run_command(git, '-C', ggml, 'rev-parse', 'HEAD', check: false)
  ggml_commit = head.returncode() == 0 ? head.stdout().strip() : ggml_commit
endif

has_kv_rows = cc.has_header_symbol('ggml.h', 'ggml_flash_attn_ext_rows', args: ggml_headers)
has_fp8 = cc.has_header_symbol('ggml.h', 'GGML_TYPE_F8_E4M3', args: ggml_headers)
has_use_ref = cc.has_header_symbol('ggml-cpu.h', 'ggml_backend_cpu_set_use_ref', args: ggml_headers)

ggml_target = {
  'c_args': ggml_headers + [
    '-DLOWTRI_GGML_VERSION="@0@"'.format('.'.join(ggml_version)),
    '-DLOWTRI_GGML_COMMIT="@0@"'.format(ggml_commit),
    '-DLOWTRI_GGML_HAS_KV_ROWS=@0@'.format(has_kv_rows.to_int()),
    '-DLOWTRI_GGML_HAS_FP8=@0@'.format(has_fp8.to_int()),
    '-DLOWTRI_GGML_HAS_USE_REF=@0@'.format(has_use_ref.to_int()),
  ],
  'include_directories': public_include,
  'dependencies': library_dependencies,
  'gnu_symbol_visibility': 'hidden',
  # Unoptimised, the unused helpers in ggml's headers would leave undefined symbols.
  'override_options': ['optimization=3'],
}

# It carries its own copy of lowtri, so that it is one file wherever it goes.
shared_library(
  'lowtri-ggml',
  files('hook/engine.c', 'hook/pieces.c', 'hook/team.c', 'hook/translate.c', 'hook/unfused.c', 'preload.c'),
  link_with: internals,
  link_args: keep_private,
  kwargs: ggml_target,
)
# Only ggml.cmake uses this file. The target gives the linters its flags.
static_library('built-in', 'hook/built_in.c', build_by_default: false, kwargs: ggml_target)
