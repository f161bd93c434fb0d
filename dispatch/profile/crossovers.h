/* Which algorithm and engine are fastest for a problem, by the thresholds of variants.h. The
 * planner, the profile and the tools all ask here. */
#ifndef LOWTRI_DISPATCH_PROFILE_CROSSOVERS_H
#define LOWTRI_DISPATCH_PROFILE_CROSSOVERS_H

#include "kernels/contract/kernel_set.h"

const struct algorithm *lowtri_fastest_algorithm(const struct kernel_set *kernels,
                                                 const struct problem *problem);

/* What an algorithm makes of an engine, for one problem on one tier. */
enum offer { NOT_OFFERED, OFFERED_BUT_SLOWER, OFFERED };

/* Not asked about f32, which every algorithm has. `features` are the CPU's. */
enum offer lowtri_engine_offer(const struct kernel_set *kernels, unsigned features,
                               const struct algorithm *algorithm, enum engine_id engine,
                               const struct problem *problem);

/* The default for problems that allow bf16 products, among the usable tiers, best first. */
const struct kernel_set *lowtri_bf16_kernels(const struct kernel_set *const *usable, int count,
                                             bool is_intel);

#endif
