install_package = get_option('python')

subdir('lowtri')

# A wheel also holds a small C installation, which ggml.cmake builds on.
if install_package
  install_subdir(
    'lowtri',
    install_dir: python.get_install_dir(),
    install_tag: 'python-runtime',
    exclude_files: 'meson.build',
    exclude_directories: ['__pycache__', 'compare/__pycache__', 'torch/__pycache__', 'torch/_transformers/__pycache__'],
  )
  cmake_dir = wheel_prefix / 'lib/cmake/lowtri'
  shared_library(
    'lowtri',
    objects: internals.extract_all_objects(recursive: true),
    dependencies: library_dependencies,
    link_args: keep_private,
    install: true,
    install_dir: wheel_prefix / 'lib',
  )
  install_data('../../include/lowtri.h', install_dir: wheel_prefix / 'include')
  install_data('../llama.cpp/ggml.cmake', install_dir: cmake_dir)
  install_subdir('../llama.cpp/hook', install_dir: cmake_dir)
  foreach file : ['lowtri-config.cmake', 'lowtri-config-version.cmake']
    configure_file(
      input: '../../packaging' / file + '.in',
      output: file,
      format: 'cmake@',
      configuration: {
        'VERSION': meson.project_version(),
        'PREFIX': '${CMAKE_CURRENT_LIST_DIR}/../../..',
        'INCLUDEDIR': 'include',
        'STATIC_NEEDS': '',
      },
      install_dir: cmake_dir,
    )
  endforeach
endif
