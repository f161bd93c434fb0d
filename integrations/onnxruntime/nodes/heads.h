/* The tensors of the attention operators, as batch, heads, tokens and width. */
#pragma once

#include "host/run.h"

/* All three operators have these outputs. */
enum { OUTPUT, PRESENT_KEY, PRESENT_VALUE };

struct heads {
    lowtri_tensor tensor; /* strided, with contiguous rows */
    int64_t batch, count, tokens, width;
};

/* The same extents, in other memory. */
struct heads head_major(struct heads heads, const void *data, int32_t type);
struct heads token_major(struct heads heads, const void *data, int32_t type);

/* From [batch, heads, tokens, width], or from [batch, tokens, heads * width] by `count`. */
bool split_heads(struct run *run, const struct tensor *input, const char *name, int64_t count,
                 struct heads *heads);
/* A cache that can go before `fresh`. One that is not given has no tokens. */
bool read_past(struct run *run, const struct tensor *input, const struct heads *fresh,
               struct heads *past);
/* A head-major result like `heads`, with room for so many tokens. */
bool make_present(struct run *run, int result, const struct heads *heads, int64_t tokens,
                  struct heads *present);
/* Makes `heads` the past followed by itself, and writes that to the result if it is read. */
bool join_past(struct run *run, int result, const struct tensor *past_input, struct heads *heads);

/* Checks that Q, K and V fit each other, and makes the output: token-major if `joins_heads`. */
bool begin_call(struct run *run, const struct heads *q, const struct heads *k,
                const struct heads *v, bool joins_heads, lowtri_attention *call);
/* Broadcasts a mask over the call. Its rows may be longer than the call's keys. */
bool view_mask(struct run *run, const struct tensor *input, const char *name,
               const lowtri_attention *call, lowtri_tensor *mask);
/* Hides the keys at the lowest number of the bias's type. */
void hide_lowest(lowtri_attention *call);
/* As `attend`, but any extent may be zero. */
bool attend_any(struct run *run, const lowtri_attention *call);
