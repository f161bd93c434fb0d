/* Tables that turn vector arithmetic, which decode is short of, into loads. */
#ifndef LOWTRI_KERNELS_FORMATS_LOOKUP_TABLES_H
#define LOWTRI_KERNELS_FORMATS_LOOKUP_TABLES_H

#include <stdint.h>

union scale_table {
    uint32_t bits[UINT16_MAX + 1];
    float floats[UINT16_MAX + 1];
};

#pragma GCC visibility push(hidden)

/* Every f16 number as a float. A cache's scales lie within a few octaves, of 4 KiB each. */
extern const union scale_table lowtri_scale_table;

/* For eight fifth bits, a byte each: zero if the bit is set, and -16 if it is clear. */
extern const uint64_t lowtri_fifth_bit_table[UINT8_MAX + 1];

#pragma GCC visibility pop

#endif
