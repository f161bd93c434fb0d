# What tests/machine checks with Linux's own calls.
test('windows', executable('test_windows', 'test_windows.c', dependencies: [internals_dep, cmocka]), suite: 'machine', timeout: 120)
test('dll', executable('test_dll', 'test_dll.c', include_directories: public_include), args: lowtri.get_shared_lib(), suite: 'machine')
