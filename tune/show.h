/* Shapes, tilings and the machine, in words. */
#pragma once

#include "tune/targets.h"

enum { PROBLEM_COLUMNS = 46 }; /* enough for the usual problems */

/* Such as "32/8 heads, width 128, 1 x 8192, f32/q8_0". */
std::string problem_text(const problem &of);
/* Such as "avx2, tiles 256 x 64, prefetch on, all threads". It names the variants that are not
 * this CPU's defaults. */
std::string tiling_text(const problem &of, const tiling &tiles);
/* Its CPU, tier and threads. */
std::string context_text(const lowtri_context *context);

/* Of the recorded time, what finds an entry in the context's profile. */
double covered_percent(const lowtri_context *context, const recording &calls);

/* The output of --show. */
void show(const lowtri_context *context, const Subject &subject, const std::vector<shape> &targets);
