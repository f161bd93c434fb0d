# The formats. NAME is LOWTRI_NAME in lowtri.h, and NAME.h holds the code that formats.h describes.
#   elements, bytes  of a unit: one element, or a block of 32
#   traits           from contract/formats.h
formats = {
  'f32': {'elements': 1, 'bytes': 4, 'traits': ['float']},
  'f16': {'elements': 1, 'bytes': 2, 'traits': ['float']},
  'bf16': {'elements': 1, 'bytes': 2, 'traits': ['float']},
  'q8_0': {'elements': 32, 'bytes': 34, 'traits': ['slow_to_widen', 'int8']},
  'q4_0': {'elements': 32, 'bytes': 18, 'traits': ['slow_to_widen', 'int8']},
  'fp8': {'elements': 1, 'bytes': 1, 'traits': ['slow_to_widen']},
  'q4_1': {'elements': 32, 'bytes': 20, 'traits': ['slow_to_widen']},
  'q5_0': {'elements': 32, 'bytes': 22, 'traits': ['slow_to_widen']},
  'q5_1': {'elements': 32, 'bytes': 24, 'traits': ['slow_to_widen']},
  'iq4_nl': {'elements': 32, 'bytes': 18, 'traits': ['slow_to_widen']},
}

format_rows = []
format_cases = []
int8_format_cases = []
block_format_cases = []
element_format_cases = []
format_includes = []
foreach name, format : formats
  type = 'LOWTRI_' + name.to_upper()
  traits = '0'
  foreach trait : format['traits']
    traits += ' | FORMAT_' + trait.to_upper()
  endforeach
  format_rows += 'X(@0@, "@1@", @2@, @3@, @4@)'.format(type, name, format['elements'], format['bytes'], traits)
  format_cases += f'X(@name@, @type@, __VA_ARGS__)'
  int8_format_cases += 'int8' in format['traits'] ? format_cases[-1] : []
  block_format_cases += format['elements'] > 1 ? format_cases[-1] : []
  element_format_cases += format['elements'] > 1 ? [] : format_cases[-1]
  format_includes += f'#include "kernels/formats/@name@.h"'
endforeach

configure_file(
  input: 'headers.h.in',
  output: 'headers.h',
  configuration: {'INCLUDES': '\n'.join(format_includes)},
)

lookup_tables = custom_target(
  output: 'lookup_tables.c',
  command: [find_program('python3'), files('write_tables.py'), '@OUTPUT@'],
)
