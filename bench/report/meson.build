# Stays so if Chart.js is missing.
report_dep = disabler()
chart_js = get_option('chart_js')
tools.require(fs.is_file(chart_js), error_message: f'there is no @chart_js@; set -Dchart_js')
if not fs.is_file(chart_js)
  subdir_done()
endif

page = configure_file(
  input: 'page/embedded.cpp.in',
  output: 'embedded_page.cpp',
  configuration: {
    'PAGE': fs.read('page/page.html'),
    'STYLE': fs.read('page/page.css'),
    'CHART_JS': fs.read(chart_js),
    'CHARTS': fs.read('page/charts.js'),
    'LAYOUT': fs.read('page/layout.js'),
  },
)

report = static_library(
  'report',
  'advice.cpp',
  'answer.cpp',
  'cache_choices.cpp',
  'compare.cpp',
  'design.cpp',
  'files.cpp',
  'masks.cpp',
  'measure.cpp',
  'options.cpp',
  'report.cpp',
  'schedule.cpp',
  'tables.cpp',
  'to_csv.cpp',
  'to_json.cpp',
  'to_page.cpp',
  page,
  implicit_include_directories: false, # or our json.h would hide json-c's
  dependencies: command_dep,
  override_options: untimed_cpp,
)
report_dep = declare_dependency(link_with: report, dependencies: command_dep)
