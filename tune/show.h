/* Shapes, tilings and the machine, in words. */
#ifndef LOWTRI_TUNE_SHOW_H
#define LOWTRI_TUNE_SHOW_H

#include "tune/targets.h"

struct text {
    char chars[256];
};

enum { PROBLEM_COLUMNS = 46 }; /* enough for the usual problems */

/* Such as "32/8 heads, width 128, 1 x 8192, f32/q8_0". */
struct text lowtri_problem_text(const struct problem *problem);
/* Such as "avx2, tiles 256 x 64, prefetch on, all threads". It names the variants that are not
 * this CPU's defaults. */
struct text lowtri_tiling_text(const struct problem *problem, const struct tiling *tiling);

/* The output of --show. */
void lowtri_show(const lowtri_context *context, const struct targets *targets);

#endif
