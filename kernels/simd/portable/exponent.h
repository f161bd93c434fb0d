/* Without FMA, an offset would round the exponent a second time. */
#ifndef LOWTRI_KERNELS_SIMD_PORTABLE_EXPONENT_H
#define LOWTRI_KERNELS_SIMD_PORTABLE_EXPONENT_H

#define EXPONENT_OFFSET 0

#include "kernels/simd/common/exponent.h"

#endif
