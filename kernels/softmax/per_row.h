/* The two functions that run once per row, each within one unit in the last place. */
#ifndef LOWTRI_KERNELS_SOFTMAX_PER_ROW_H
#define LOWTRI_KERNELS_SOFTMAX_PER_ROW_H

#include "kernels/contract/inline.h"

#if HAS_SLEEF
#include <sleef.h>

/* SLEEF's plain names would probe the CPU on first use, by replacing the host's SIGILL handler. */
INLINE float row_exp(float x) {
    return Sleef_expf1_u10purec(x);
}

INLINE float row_log(float x) {
    return Sleef_logf1_u10purec(x);
}

#else
/* Not the C library's: MinGW's run on the x87, whose rounding and traps stay the host's. */
#include <math.h>
#include <stdint.h>
#include <string.h>

static const double LOG_OF_TWO = 0.693147180559945309;

/* Taylor's series at x / 256, which is within 0.41 of zero, squared eight times. */
static inline float row_exp(float x) {
    if (x < -104) return 0;
    if (x > 89) return INFINITY;
    double power = 1;
    for (int term = 13; term > 0; term--) power = 1 + power * x / (256 * term);
    for (int i = 0; i < 8; i++) power *= power;
    return (float)power;
}

/* With x = 2^e m, and m from 0.75 to 1.5: e log(2) + 2 atanh((m - 1) / (m + 1)). */
static inline float row_log(float x) {
    if (x == 0) return -INFINITY;
    if (!(x > 0 && x < INFINITY)) return x < 0 ? NAN : x;
    double mantissa = x;
    int64_t bits = 0;
    memcpy(&bits, &mantissa, sizeof bits);
    const int64_t exponent = ((bits + (INT64_C(1) << 51)) >> 52) - 1023;
    bits -= exponent * (INT64_C(1) << 52);
    memcpy(&mantissa, &bits, sizeof bits);
    const double ratio = (mantissa - 1) / (mantissa + 1);
    double series = 0;
    for (int term = 15; term > 0; term -= 2) series = 1.0 / term + series * ratio * ratio;
    return (float)((double)exponent * LOG_OF_TWO + 2 * ratio * series);
}

#endif

#endif
