/* IEEE single precision. */
#ifndef LOWTRI_KERNELS_FORMATS_F32_H
#define LOWTRI_KERNELS_FORMATS_F32_H

#include "vec.h"

INLINE vec load_f32(const char *address, int64_t first) {
    return vec_load(address + 4 * first);
}

INLINE void store_f32(char *address, const float *floats) {
    vec_store(address, vec_load(floats));
}

#endif
