if not add_languages('cpp', required: tools, native: false)
  subdir_done()
endif
google_benchmark = dependency('benchmark', required: tools)
cli11 = dependency('CLI11', required: tools)
chart_js = get_option('chart_js')
tools.require(fs.is_file(chart_js), error_message: f'there is no @chart_js@; set -Dchart_js')
if not (google_benchmark.found() and cli11.found() and fs.is_file(chart_js))
  subdir_done()
endif

page = configure_file(
  input: 'report/page/embedded.cpp.in',
  output: 'embedded_page.cpp',
  configuration: {
    'PAGE': fs.read('report/page/page.html'),
    'STYLE': fs.read('report/page/page.css'),
    'CHART_JS': fs.read(chart_js),
    'CHARTS': fs.read('report/page/charts.js'),
    'LAYOUT': fs.read('report/page/layout.js'),
  },
)

lowtri_report = executable(
  'lowtri-report',
  'report/compare.cpp',
  'report/context_view.c',
  'report/design.cpp',
  'report/files.cpp',
  'report/main.cpp',
  'report/masks.cpp',
  'report/measure.cpp',
  'report/options.cpp',
  'report/report.cpp',
  'report/schedule.cpp',
  'report/tables.cpp',
  'report/text.cpp',
  'report/to_csv.cpp',
  'report/to_json.cpp',
  'report/to_page.cpp',
  page,
  cpp_args: '-DLOWTRI_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [workload_dep, google_benchmark, cli11],
  # None of this code is timed, and optimising it would triple its build.
  override_options: ['optimization=0', 'cpp_std=c++17'],
  install: true,
)
