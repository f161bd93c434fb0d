/* GroupQueryAttention's cache, in which each sequence has a length of its own. */
#pragma once

#include "nodes/heads.h"

struct lengths {
    bool is_first_prompt; /* the queries are all the tokens there are, padded on the right */
    int64_t capacity;     /* the least that the present cache holds */
    int64_t longest;
    int32_t *totals; /* [batch]: keys, the new ones included */
    int32_t *starts; /* [batch]: the column of the first query */
};

bool read_lengths(struct run *run, const struct tensor *last_columns, const struct tensor *total,
                  const struct heads *q, struct lengths *lengths);

/* Makes `heads`, the new tokens, the whole present cache, of that type. If the host has bound the
 * past and the present to one buffer, only the new tokens are written. */
bool update_cache(struct run *run, int result, int32_t type, const struct tensor *past_input,
                  const struct lengths *lengths, struct heads *heads);
