configure_file(
  input: 'tables.h.in',
  output: 'tables.h',
  configuration: {
    'TIER_NAMES': ', '.join(tier_names),
    'TIERS': ' '.join(tier_rows),
    'FORMAT_ROWS': ' '.join(format_rows),
    'FORMATS': ' '.join(format_cases),
    'INT8_FORMATS': ' '.join(int8_format_cases),
    'BLOCK_FORMATS': ' '.join(block_format_cases),
    'ELEMENT_FORMATS': ' '.join(element_format_cases),
  },
)
