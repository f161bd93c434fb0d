#include "nodes/group_cache.h"

#include <string.h>

#include "nodes/rows.h"

bool read_lengths(struct run *run, const struct tensor *last_columns, const struct tensor *total,
                  const struct heads *q, struct lengths *lengths) {
    if (last_columns->count != q->batch)
        return fail(run, "seqlens_k needs one entry for each sequence");
    if (total->count != 1) return fail(run, "total_sequence_length is not one number");
    const int64_t capacity = *(const int32_t *)total->data;
    if (capacity < max64(q->tokens, 1))
        return fail(run, "total_sequence_length is %lld, with %lld queries", (long long)capacity,
                    (long long)q->tokens);
    int32_t *totals = make_scratch(run, 2 * q->batch, sizeof *totals);
    if (!totals) return false;
    *lengths = (struct lengths){capacity == q->tokens, capacity, 0, totals, totals + q->batch};

    for (int64_t i = 0; i < q->batch; i++) {
        const int64_t keys = ((const int32_t *)last_columns->data)[i] + (int64_t)1;
        if (keys < 1 || keys > INT32_MAX ||
            (lengths->is_first_prompt ? keys > capacity : keys < q->tokens))
            return fail(run, "seqlens_k holds %lld, with %lld queries of %lld tokens in all",
                        (long long)keys - 1, (long long)q->tokens, (long long)capacity);
        totals[i] = (int32_t)keys;
        lengths->starts[i] = lengths->is_first_prompt ? 0 : (int32_t)(keys - q->tokens);
        lengths->longest = max64(lengths->longest, keys);
    }
    return true;
}

struct update {
    struct run *run;
    const struct lengths *lengths;
    struct heads past, fresh, present;
};

/* A layer that shares another's cache has no new tokens, and finds all its keys in the past. */
static int64_t kept_tokens(const struct update *update, int64_t batch) {
    return (update->fresh.tokens ? update->lengths->starts : update->lengths->totals)[batch];
}

static void update_heads(void *work, int64_t begin, int64_t end) {
    const struct update *update = work;
    const struct heads *present = &update->present;
    for (int64_t i = begin; i < end; i++) {
        const int64_t batch = i / present->count, head = i % present->count;
        const int64_t kept = kept_tokens(update, batch), filled = kept + update->fresh.tokens;
        if (update->past.tensor.data != present->tensor.data) {
            memcpy(row_of(&present->tensor, batch, head, 0),
                   row_of(&update->past.tensor, batch, head, 0),
                   kept * present->tensor.token_stride);
            memset(row_of(&present->tensor, batch, head, filled), 0,
                   (present->tokens - filled) * present->tensor.token_stride);
        }
        copy_rows(update->run, rows_from(&present->tensor, batch, head, kept),
                  rows_from(&update->fresh.tensor, batch, head, 0), update->fresh.tokens,
                  present->width);
    }
}

bool update_cache(struct run *run, int result, int32_t type, const struct tensor *past_input,
                  const struct lengths *lengths, struct heads *heads) {
    struct update update = {.run = run, .lengths = lengths, .fresh = *heads};
    if (!read_past(run, past_input, heads, &update.past)) return false;
    const int64_t capacity = max64(lengths->capacity, update.past.tokens);
    for (int64_t i = 0; i < heads->batch; i++)
        if (lengths->totals[i] > capacity || kept_tokens(&update, i) > update.past.tokens)
            return fail(run,
                        "seqlens_k holds %d, but the past has %lld tokens and the present %lld",
                        lengths->totals[i] - 1, (long long)update.past.tokens, (long long)capacity);

    heads->tensor.type = type;
    if (!make_present(run, result, heads, capacity, &update.present)) return false;
    *heads = update.present;
    const bool is_shared = update.past.tensor.data == heads->tensor.data;
    if (is_shared && update.past.tokens != capacity && heads->batch * heads->count > 1)
        return fail(run, "the past and the present share a buffer, but not their length");
    run_ranges(run, heads->batch * heads->count,
               (is_shared ? update.fresh.tokens : capacity) * heads->width, update_heads, &update);
    return true;
}
