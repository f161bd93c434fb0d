# None of the tools' C++ is timed, and optimising it would triple its build.
untimed_cpp = ['optimization=0', 'cpp_std=c++17']

# Without a C++ compiler and CLI11, whatever depends on this is left out.
command_dep = disabler()
if add_languages('cpp', required: tools, native: false)
  needs = [workload_dep, dependency('CLI11', required: tools, disabler: true)]
  command_dep = declare_dependency(
    link_with: static_library('command', 'subject.cpp', 'text.cpp', dependencies: needs, override_options: untimed_cpp),
    link_args: system == 'windows' ? '-static' : [], # so that a tool needs only Windows' own DLLs
    dependencies: needs,
  )
endif
