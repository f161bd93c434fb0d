project(
  'lowtri',
  'c',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.1',
  default_options: ['c_std=c11', 'cpp_std=c++17', 'buildtype=release', 'warning_level=2', 'default_library=both'],
)

cc = meson.get_compiler('c')
fs = import('fs')
# Only written FMAs fuse, so that gcc and clang round alike.
add_project_arguments(
  '-ffp-contract=off',
  '-Werror=switch', # a type that a table leaves out
  '-D_GNU_SOURCE',
  '-DLOWTRI_VERSION="@0@"'.format(meson.project_version()),
  language: 'c',
)

# A subproject shares its parent's build type, and Meson's default of -O0 would cripple the kernels.
if meson.is_subproject() and get_option('optimization') == '0'
  add_project_arguments('-O2', language: 'c')
endif

# A wheel or a parent project wants the library alone, unless it asks for more.
embedded = get_option('python') or meson.is_subproject()
tools = get_option('tools').disable_auto_if(embedded)
tests = get_option('tests').disable_auto_if(embedded)

public_include = include_directories('include')
internal_include = include_directories('.', 'include')

sleef = dependency('sleef')
hwloc = dependency('hwloc')
json_c = dependency('json-c')
library_dependencies = [sleef, hwloc, json_c, dependency('threads'), dependency('dl'), cc.find_library('m')]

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
  subdir('bench')
endif
if get_option('python') or tests.enabled()
  subdir('integrations/python')
endif
if get_option('llama_cpp') != ''
  subdir('integrations/llama.cpp')
endif
if tests.allowed()
  subdir('tests')
endif
