#include "dispatch/validate/indices.h"

#include <inttypes.h>

#include "dispatch/validate/lengths.h"

static lowtri_status check_range(const lowtri_attention *args, const struct sequence *sequence,
                                 int64_t head, lowtri_error *error) {
    const int64_t count = args->key_indices.count, all = sequence->live_queries * count;
    const int64_t end = divide_up(sequence->keys, args->key_indices.block_keys);
    const int32_t *indices = indices_at(args, sequence, head, 0);
    const int64_t at = lowtri_first_outside(indices, all, (struct range){-1, end});
    if (at == all) return LOWTRI_OK;
    return REFUSE(error,
                  "key_indices has %d at entry %" PRId64 " of query %" PRId64 ", head %" PRId64
                  ", sequence %" PRId64 "; it must be below %" PRId64 ", or -1 for padding",
                  indices[at], at % count, at / count, head, sequence->index, end);
}

lowtri_status lowtri_add_indices(struct operands *operands, lowtri_attention *args,
                                 lowtri_error *error) {
    lowtri_indices *indices = &args->key_indices;
    if (!indices->data) {
        if (indices->count || indices->heads || indices->block_keys)
            return REFUSE(error, "key_indices has sizes, but key_indices.data is NULL");
        return LOWTRI_OK;
    }
    if (!indices->heads) indices->heads = 1;
    if (!indices->block_keys) indices->block_keys = 1;
    TRY(lowtri_check_count("key_indices.count", indices->count, 1, INT32_MAX, error));
    TRY(lowtri_check_count("key_indices.heads", indices->heads, 1, args->heads, error));
    TRY(lowtri_check_count("key_indices.block_keys", indices->block_keys, 1, INT32_MAX, error));
    if (args->heads % indices->heads != 0)
        return REFUSE(error,
                      "key_indices.heads is %" PRId64 ", which does not divide heads, %" PRId64,
                      indices->heads, args->heads);
    const struct extents rows = lowtri_query_extents(args);
    TRY(lowtri_add_array(operands, "key_indices", indices->data,
                         rows.batch * indices->heads * rows.tokens, indices->count, READ, error));
    for (int64_t i = 0; args->queries && i < args->batch; i++) {
        const struct sequence sequence = lowtri_sequence_at(args, i);
        for (int64_t head = 0; head < indices->heads; head++)
            TRY(check_range(args, &sequence, head, error));
    }
    return LOWTRI_OK;
}
