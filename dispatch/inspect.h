/* A look at a call's tiles without running it. */
#ifndef LOWTRI_DISPATCH_INSPECT_H
#define LOWTRI_DISPATCH_INSPECT_H

#include "lowtri.h"

/* Rows are folded: row r is query r / group of the KV head's query head r % group. */
struct computed_tile {
    int64_t sequence, kv_head;
    int64_t first_row, row_count;
    int64_t first_key, key_count; /* trimmed to the keys that are computed */
    int64_t allowed_pairs;
};

typedef void tile_visitor(void *visitor, const struct computed_tile *tile);

/* lowtri_count, which also shows each computed tile to `visit` unless that is NULL. */
lowtri_status lowtri_visit_tiles(lowtri_context *context, const lowtri_attention *call,
                                 tile_visitor *visit, void *visitor, lowtri_counts *counts,
                                 lowtri_error *error);

#endif
