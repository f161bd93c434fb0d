/* The way out for dK and dV. */
#ifndef LOWTRI_KERNELS_BACKWARD_KEY_SUMS_H
#define LOWTRI_KERNELS_BACKWARD_KEY_SUMS_H

#include "kernels/base/linkage.h"
#include "kernels/contract/backward.h"

void write_key_sums(const struct job *job, const struct gradient_view *gradients,
                    const struct key_sums *parts, int64_t part_count) PER_SIMD(write_key_sums);

#endif
