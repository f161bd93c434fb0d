# The tiers, worst first. Those with one folder share all their code but for the dot products.
#   simd   the folder of its vector operations
#   needs  the features of contract/features.h that the CPU must have, and the compiler may use
#   dots   the dot products that it offers, from the table in ../meson.build
#   base   a tier whose dot products it borrows
tiers = {
  'portable': {'simd': 'portable', 'needs': []},
  'avx2': {'arch': 'x86_64', 'simd': 'avx2', 'needs': ['avx2'], 'dots': ['int16', 'int8']},
  'avxvnni': {
    'arch': 'x86_64',
    'simd': 'avx2',
    'needs': ['avx2', 'avx_vnni'],
    'dots': ['int16', 'int8', 'quick_int8'],
  },
  'avx512': {'arch': 'x86_64', 'simd': 'avx512', 'needs': ['avx2', 'avx512'], 'dots': ['int16', 'int8']},
  'avx512vnni': {
    'arch': 'x86_64',
    'simd': 'avx512',
    'needs': ['avx2', 'avx512', 'avx512_vnni'],
    'dots': ['int16', 'int8', 'quick_int8'],
  },
  # It has never run on real AMX, so it ranks below its base: only its name or the tuner chooses it.
  'amx': {
    'arch': 'x86_64',
    'simd': 'avx512',
    'needs': ['avx2', 'avx512', 'avx512_bf16', 'avx512_vnni', 'amx_bf16'],
    'dots': ['int16', 'int8', 'quick_int8', 'bf16', 'tiles'],
    'base': 'avx512bf16',
  },
  'avx512bf16': {
    'arch': 'x86_64',
    'simd': 'avx512',
    'needs': ['avx2', 'avx512', 'avx512_bf16', 'avx512_vnni'],
    'dots': ['int16', 'int8', 'quick_int8', 'bf16'],
  },
  'neon': {'arch': 'aarch64', 'simd': 'neon', 'needs': ['neon']},
  'neondot': {'arch': 'aarch64', 'simd': 'neon', 'needs': ['neon', 'arm_dot'], 'dots': ['int8', 'quick_int8']},
  'neonbf16': {
    'arch': 'aarch64',
    'simd': 'neon',
    'needs': ['neon', 'arm_bf16', 'arm_dot'],
    'dots': ['int8', 'quick_int8', 'bf16'],
  },
  'neoni8mm': {
    'arch': 'aarch64',
    'simd': 'neon',
    'needs': ['neon', 'arm_bf16', 'arm_dot', 'arm_i8mm'],
    'dots': ['int8', 'quick_int8', 'bf16', 'matrix'],
  },
}

# Those that start with a plus extend Armv8.2.
feature_flags = {
  'avx2': ['-mavx2', '-mfma', '-mf16c'],
  'avx_vnni': ['-mavxvnni'],
  'avx512': ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl'],
  'avx512_bf16': ['-mavx512bf16'],
  'avx512_vnni': ['-mavx512vnni'],
  'amx_bf16': [],  # its few instructions are in assembly
  # gcc's early scheduler hoists loads until the register tiles spill.
  'neon': cc.get_id() == 'gcc' ? ['-fno-schedule-insns'] : [],
  'arm_bf16': ['+bf16'],
  'arm_dot': ['+dotprod'],
  'arm_i8mm': ['+i8mm'],
}

# The compiler flags of each tier of this architecture.
tier_flags = {}
tier_names = []
tier_rows = []
foreach name, tier : tiers
  tier_names += f'"@name@"'
  if tier.get('arch', host_machine.cpu_family()) != host_machine.cpu_family()
    continue
  endif
  flags = []
  extensions = ''
  needs = '0'
  foreach feature : tier['needs']
    needs += ' | FEATURE_' + feature.to_upper()
    foreach flag : feature_flags[feature]
      if flag.startswith('+')
        extensions += flag
      else
        flags += flag
      endif
    endforeach
  endforeach
  tier_flags += {name: flags + (extensions == '' ? [] : ['-march=armv8.2-a' + extensions])}
  tier_rows += f'X(@name@, @needs@)'
endforeach
