#include "dispatch/plan/index_bits.h"

#include "dispatch/validate/indices.h"

enum { ENTRIES_PER_TASK = 1 << 15 };

static int64_t queries_per_task(const struct call *call) {
    const lowtri_indices *indices = &call->args.key_indices;
    const int64_t words = call->mask.indices.bits.token_stride / (int64_t)sizeof(uint64_t);
    return divide_up(ENTRIES_PER_TASK, indices->heads * (indices->count + words));
}

static int64_t tasks_per_sequence(const struct call *call) {
    return divide_up(call->most_queries, queries_per_task(call));
}

int64_t lowtri_plan_index_bits(struct call *call, struct arena *arena) {
    const lowtri_attention *args = &call->args;
    if (!args->key_indices.data) return 0;
    lowtri_tensor *bits = &call->mask.indices.bits;
    const int64_t rows = lowtri_query_extents(args).batch * args->key_indices.heads * args->queries;
    bits->data = arena_take(arena, (size_t)(rows * bits->token_stride));
    return args->batch * tasks_per_sequence(call);
}

/* A plan may run again on indices that nothing has checked, so one out of range is passed over. */
static void set_bits(uint64_t *words, const int32_t *indices, int64_t count, uint32_t end) {
    for (int64_t i = 0; i < count; i++) {
        const uint32_t index = (uint32_t)indices[i];
        if (index < end) words[index / MASK_WORD_KEYS] |= UINT64_C(1) << index % MASK_WORD_KEYS;
    }
}

void lowtri_set_index_bits(const struct call *call, int64_t task) {
    const lowtri_attention *args = &call->args;
    const lowtri_tensor *bits = &call->mask.indices.bits;
    const struct sequence sequence = lowtri_sequence_at(args, task / tasks_per_sequence(call));
    const int64_t first = task % tasks_per_sequence(call) * queries_per_task(call);
    const int64_t end = min64(first + queries_per_task(call), sequence.live_queries);
    for (int64_t head = 0; head < args->key_indices.heads; head++) {
        for (int64_t query = first; query < end; query++) {
            void *words = row_address(bits, sequence.index, head, sequence.first_query + query);
            memset(words, 0, (size_t)bits->token_stride);
            set_bits(words, indices_at(args, &sequence, head, query), args->key_indices.count,
                     (uint32_t)divide_up(sequence.keys, args->key_indices.block_keys));
        }
    }
}
