/* IEEE half precision. */
#ifndef LOWTRI_KERNELS_FORMATS_F16_H
#define LOWTRI_KERNELS_FORMATS_F16_H

#include "vec.h"

INLINE vec load_f16(const char *address, int64_t first) {
    return vec_from_f16(vec_load_u16(address + 2 * first));
}

INLINE void store_f16(char *address, const float *floats) {
    vec_store_u16(address, vec_to_f16(vec_load(floats)));
}

#endif
