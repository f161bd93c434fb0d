/* What AVX-512 does in one instruction, for the ISAs that cannot. They define vec_floor first. */
#ifndef LOWTRI_KERNELS_SIMD_COMMON_VEC_FALLBACKS_H
#define LOWTRI_KERNELS_SIMD_COMMON_VEC_FALLBACKS_H

/* Clamps x <= 0 to where vec_scale_by_power is valid. At the limit, that gives exactly zero. */
INLINE vec vec_clamp_exponent(vec x) {
    return vec_max(vec_splat(-127), x);
}

INLINE vec vec_fraction(vec x) {
    return x - vec_floor(x);
}

/* x * 2^floor(exponent). A NaN exponent gives any power: its x is NaN too. */
INLINE vec vec_scale_by_power(vec x, vec exponent) {
    /* Adding 2^23 leaves the biased exponent in the low bits. */
    return x * (vec)((vec_u32)(vec_floor(exponent) + (0x1p23F + 127)) << 23);
}

/* The first `count` bytes, and zeros after them. */
INLINE vec vec_load_bytes(const void *address, int64_t count) {
    vec x = vec_zero();
    memcpy(&x, address, (size_t)count);
    return x;
}

INLINE void vec_store_bytes(void *address, vec x, int64_t count) {
    memcpy(address, &x, (size_t)count);
}

#endif
