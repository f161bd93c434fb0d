/* Attention over a few pairs for each head, one row at a time and in f32. The library's tiles cost
 * more to set up for a head than such a head costs in all. */
#ifndef LOWTRI_PYTHON_SHORT_H
#define LOWTRI_PYTHON_SHORT_H

#include <stdbool.h>

#include "lowtri.h"

/* Both take a call from lowtri_describe_sdpa, with its outputs and threads. With `gradients` it is
 * the backward pass, which needs all of d_q, d_k and d_v, and neither the result nor the LSE. */
bool lowtri_is_short(const lowtri_attention *call, bool is_backward);
/* False if memory ran out. */
bool lowtri_attend_short(const lowtri_context *context, const lowtri_attention *call,
                         const lowtri_gradients *gradients);

#endif
