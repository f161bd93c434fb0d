/* The phase that turns `key_indices` into bits, which sorts them and drops their repeats. */
#ifndef LOWTRI_DISPATCH_PLAN_INDEX_BITS_H
#define LOWTRI_DISPATCH_PLAN_INDEX_BITS_H

#include "dispatch/validate/call.h"

/* Gives the bits of `call` their memory, and returns the number of tasks. */
int64_t lowtri_plan_index_bits(struct call *call, struct arena *arena);

void lowtri_set_index_bits(const struct call *call, int64_t task);

#endif
