/* A tier whose vectors hold all sixteen values of a nibble looks them up. Others compute each. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_CODE_TABLE_H
#define LOWTRI_KERNELS_SIMD_COMMON_CODE_TABLE_H

#define LOOKS_UP_CODES 0

#endif
