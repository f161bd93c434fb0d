project(
  'lowtri',
  'c',
  version: '0.2.0',
  license: 'MIT',
  meson_version: '>=1.0.1',
  default_options: ['c_std=c11', 'cpp_std=c++17', 'buildtype=release', 'warning_level=2', 'default_library=both'],
)

cc = meson.get_compiler('c')
fs = import('fs')
system = host_machine.system()
if system not in ['linux', 'darwin'] and [system, host_machine.cpu_family()] != ['windows', 'x86_64']
  error('lowtri builds for Linux, macOS and x64 Windows, and not for', system, 'on', host_machine.cpu_family())
endif
oldest_compiler = {'gcc': '11', 'clang': '14'}.get(cc.get_id(), '')
if oldest_compiler == '' or cc.version().version_compare('<' + oldest_compiler)
  error('lowtri needs gcc 11, clang 14 or newer, and this is @0@ @1@. Name another in CC.'.format(cc.get_id(), cc.version()))
endif

assert(
  fs.read('include/lowtri.h').contains('LOWTRI_VERSION "@0@"'.format(meson.project_version())),
  'lowtri.h states another version',
)

sleef = dependency('sleef')
hwloc = dependency('hwloc')
json_c = dependency('json-c')

# Only written FMAs fuse, so that gcc and clang round alike.
add_project_arguments(
  '-ffp-contract=off',
  '-Werror=switch', # a type that a table leaves out
  '-D_GNU_SOURCE',
  language: 'c',
)

if system == 'windows'
  add_project_arguments('-DLOWTRI_IS_BEING_BUILT', '-D_WIN32_WINNT=0x0A00', language: 'c')
  if cc.get_id() == 'gcc'
    # gcc spills vectors as if it had aligned the stack for them, which on Windows it has not.
    add_project_arguments('-Wa,-muse-unaligned-vector-move', language: 'c')
    add_project_link_arguments('-static-libgcc', language: 'c')
  endif
endif

# A subproject shares its parent's build type, and Meson's default of -O0 would cripple the kernels.
if meson.is_subproject() and get_option('optimization') == '0'
  add_project_arguments('-O2', language: 'c')
endif

# A parent project wants the library alone, unless it asks for more.
tools = get_option('tools').disable_auto_if(meson.is_subproject())
tests = get_option('tests').disable_auto_if(meson.is_subproject() or get_option('python'))

builds_python = get_option('python') or tests.enabled()
if builds_python
  python = import('python').find_installation(pure: false)
  wheel_prefix = python.get_install_dir() / 'lowtri'
endif
tool_dir = get_option('python') ? wheel_prefix / 'bin' : get_option('bindir')

public_include = include_directories('include')
internal_include = include_directories('.', 'include')

system_libraries = system == 'windows' ? ['synchronization'] : ['m', 'dl', 'pthread']
library_dependencies = [sleef, hwloc, json_c]
foreach name : system_libraries
  library_dependencies += cc.find_library(name)
endforeach

# For a module that holds a copy of lowtri, so that it cannot clash with another.
keep_private = system == 'linux' ? ['-Wl,--exclude-libs,ALL'] : []

subdir('kernels')
subdir('dispatch')

# Every object of the library, hidden symbols included, for the tools and tests.
internals = static_library(
  'lowtri_internals',
  dispatch_sources,
  objects: kernel_objects,
  include_directories: internal_include,
  dependencies: library_dependencies,
  gnu_symbol_visibility: 'hidden',
  pic: true,
)
internals_dep = declare_dependency(
  link_with: internals,
  include_directories: internal_include,
  dependencies: library_dependencies,
)

lowtri = library(
  'lowtri',
  objects: [internals.extract_all_objects(recursive: true)],
  dependencies: library_dependencies,
  version: meson.project_version(),
  soversion: '0',
  install: not get_option('python'),
)
lowtri_dep = declare_dependency(link_with: lowtri, include_directories: public_include)
meson.override_dependency('lowtri', lowtri_dep)

if not get_option('python')
  subdir('packaging')
endif
if tools.allowed()
  subdir('measure')
  subdir('tune')
endif
if tools.allowed() and system != 'windows'
  subdir('bench')
endif
if builds_python or get_option('onnxruntime') != ''
  subdir('integrations/onnxruntime')
endif
if builds_python
  subdir('integrations/python')
endif
if get_option('llama_cpp') != ''
  subdir('integrations/llama.cpp')
endif
if tests.allowed()
  subdir('tests')
endif
