subdir('kernels')
subdir('tuning')
subdir('report')

executable(
  'lowtri-report',
  'report/main.cpp',
  dependencies: report_dep,
  override_options: untimed_cpp,
  install: true,
  install_dir: tool_dir,
)
