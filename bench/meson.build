subdir('kernels')
subdir('tuning')
subdir('report')

if report_sources.length() > 0
  executable(
    'lowtri-report',
    report_sources,
    dependencies: report_dependencies,
    # None of this code is timed, and optimising it would triple its build.
    override_options: ['optimization=0', 'cpp_std=c++17'],
    install: true,
    install_dir: tool_dir,
  )
endif
