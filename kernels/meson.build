# name: [the folder of its vec.h, its flags]. dispatch/isa.c checks the same features at run time.
isas = {'portable': ['portable', []]}
if host_machine.cpu_family() == 'x86_64'
  avx2_flags = ['-mavx2', '-mfma', '-mf16c']
  avx512_flags = avx2_flags + ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl']
  isas += {
    'avx2': ['avx2', avx2_flags],
    'avx512': ['avx512', avx512_flags],
    'avx512bf16': ['avx512', avx512_flags + ['-mavx512bf16', '-mavx512vnni']],
  }
elif host_machine.cpu_family() == 'aarch64'
  # gcc's early scheduler hoists loads until the register tiles spill.
  neon_flags = cc.get_id() == 'gcc' ? ['-fno-schedule-insns'] : []
  isas += {
    'neon': ['neon', neon_flags],
    'neonbf16': ['neon', neon_flags + ['-march=armv8.2-a+bf16+dotprod']],
  }
endif

# The decode products hold a loop nest for each type and row count. Past 100 loops in a function, gcc
# stops allocating registers loop by loop, and spills pointers in the hottest ones.
kernel_flags = cc.get_id() == 'gcc' ? ['--param=ira-max-loops-num=2000'] : []

isa_objects = []
isa_dependencies = {}
foreach name, isa : isas
  isa_dependency = declare_dependency(
    compile_args: isa[1] + [
      '-DKERNEL_SET=lowtri_kernels_' + name,
      '-DKERNEL_SET_NAME="@0@"'.format(name),
    ],
    include_directories: [internal_include, include_directories('simd' / isa[0])],
    dependencies: sleef,
  )
  isa_dependencies += {name: isa_dependency}
  isa_objects += static_library(
    'kernels_' + name,
    'kernels.c',
    c_args: kernel_flags,
    dependencies: isa_dependency,
    gnu_symbol_visibility: 'hidden',
    pic: true,
    build_by_default: false,
  ).extract_all_objects(recursive: false)
endforeach
