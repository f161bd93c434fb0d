install_headers(meson.project_source_root() / 'include/lowtri.h')

# Plain names, where Requires.private would make users of the shared library install the
# dependencies' development files too.
static_needs = ['sleef', 'hwloc', 'json-c'] + system_libraries
static_flags = []
foreach name : static_needs
  static_flags += '-l' + name
endforeach

cmake_dir = get_option('libdir') / 'cmake/lowtri'

import('pkgconfig').generate(
  name: 'lowtri',
  description: 'Exact masked and causal attention for CPUs',
  libraries: ['-L${libdir}', '-llowtri'],
  libraries_private: static_flags,
  variables: {'ggml_cmake': '${libdir}/cmake/lowtri/ggml.cmake'},
)

install_data('../integrations/llama.cpp/ggml.cmake', install_dir: cmake_dir)
install_subdir('../integrations/llama.cpp/hook', install_dir: cmake_dir)

# The package finds its prefix from its own place, so an installed tree can be moved.
up_to_prefix = []
foreach folder : cmake_dir.split('/')
  up_to_prefix += '..'
endforeach

foreach file : ['lowtri-config.cmake', 'lowtri-config-version.cmake']
  configure_file(
    input: file + '.in',
    output: file,
    format: 'cmake@',
    configuration: {
      'VERSION': meson.project_version(),
      'PREFIX': cmake_dir.startswith('/') ? get_option('prefix') : '${CMAKE_CURRENT_LIST_DIR}' / '/'.join(up_to_prefix),
      'INCLUDEDIR': get_option('includedir'),
      'STATIC_NEEDS': ';'.join(static_needs),
    },
    install_dir: cmake_dir,
  )
endforeach
