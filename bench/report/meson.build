# Stays empty if the report's libraries are missing.
report_sources = []
if not add_languages('cpp', required: tools, native: false)
  subdir_done()
endif
cli11 = dependency('CLI11', required: tools)
chart_js = get_option('chart_js')
tools.require(fs.is_file(chart_js), error_message: f'there is no @chart_js@; set -Dchart_js')
if not (cli11.found() and fs.is_file(chart_js))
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

report_sources = files(
  'advice.cpp',
  'answer.cpp',
  'cache_choices.cpp',
  'compare.cpp',
  'design.cpp',
  'files.cpp',
  'main.cpp',
  'masks.cpp',
  'measure.cpp',
  'options.cpp',
  'report.cpp',
  'schedule.cpp',
  'subject.cpp',
  'tables.cpp',
  'text.cpp',
  'to_csv.cpp',
  'to_json.cpp',
  'to_page.cpp',
) + [page]
report_dependencies = [workload_dep, cli11]
