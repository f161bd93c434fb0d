/* Checking `key_indices`. */
#ifndef LOWTRI_DISPATCH_VALIDATE_INDICES_H
#define LOWTRI_DISPATCH_VALIDATE_INDICES_H

#include "dispatch/validate/call.h"

/* Fills in their defaults too. The call's lengths have passed their checks. */
lowtri_status lowtri_add_indices(struct operands *operands, lowtri_attention *args,
                                 lowtri_error *error);

/* Those of one query. */
static inline const int32_t *indices_at(const lowtri_attention *args,
                                        const struct sequence *sequence, int64_t head,
                                        int64_t query) {
    const lowtri_indices *indices = &args->key_indices;
    const int64_t plane = (args->cu_seqlens_q ? 0 : sequence->index) * indices->heads + head;
    return indices->data + (plane * args->queries + sequence->first_query + query) * indices->count;
}

#endif
