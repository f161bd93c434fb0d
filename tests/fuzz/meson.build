# scripts/fuzz.sh makes a build that links libFuzzer. Any build replays the inputs kept here.
has_libfuzzer = '-fsanitize=fuzzer-no-link' in get_option('c_args')

foreach name : ['descriptor', 'profile', 'model', 'calls']
  program = executable(
    'fuzz_' + name,
    'fuzz_' + name + '.c',
    has_libfuzzer ? [] : 'replay.c',
    link_args: has_libfuzzer ? '-fsanitize=fuzzer' : [],
    link_with: name == 'descriptor' ? oracle : [],
    dependencies: name in ['model', 'calls'] ? workload_dep : internals_dep,
  )
  inputs = meson.current_source_dir() / 'inputs' / name
  test('replay-' + name, program, args: ['-runs=0', inputs], suite: 'fuzz', timeout: 600)
endforeach
