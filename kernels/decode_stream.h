/* Decode's passage through the cache: which rows are read, in what order, and what is prefetched.
 *
 * The order is a tile's K, its V, then the next tile's K. Each goes in slices that stay in L1, and
 * the job's heads take turns at every slice, so a token-major cache is read nearly in sequence. */
#ifndef LOWTRI_KERNELS_DECODE_STREAM_H
#define LOWTRI_KERNELS_DECODE_STREAM_H

#include "kernels/row_products.h"
#include "kernels/staging.h"
#include "kernels/visibility.h"

enum {
    MIN_SLICE_KEYS = 8,
    MAX_SLICE_KEYS = 64,
    SLICE_BYTES = 9000, /* of one head */
    SLICE_SPAN = 36000, /* with the gaps: at a wide stride, rows crowd into a few of L1's sets */
};

struct decode_head {
    struct job job;
    struct row_set *set;
    float *queries;
    float *scores;      /* [row][DECODE_TILE_KEYS], from the tile's origin */
    float *tile_values; /* PV of the tile at hand */
    float *lane_sums;   /* [row][LANES]: the sums of weights, added across only at the end */
    float *rescale;     /* [row]: the factor for what each row held before this tile */
    struct row_total *totals;
    const char **rows; /* in the order of reading */
};

/* The heads of a job see the same keys, so one tile serves them all. */
struct decode {
    const struct job *job;
    int64_t head_count;
    struct decode_head *heads;
    int64_t query_stride, value_stride;
    struct tile *tile;
    bool saw_mixed_tile;
    float *terms;
    float *staged; /* only for a cache whose rows are not contiguous */
};

/* Keys that no row sees are not read at all. */
INLINE void skip_unseen_rows(const struct tile *tile, const struct decode_head *head) {
    for (int64_t first = tile->keys.begin; first < tile->keys.end; first += LANES) {
        const int64_t key = first - tile->origin;
        uint32_t seen = 0;
        for (int row = 0; row < head->set->count; row++)
            seen |= tile->visible[key / LANE_KEYS][row] >> key % LANE_KEYS;
        for (uint64_t unseen = bits_between(0, LANES) & ~seen; unseen; unseen &= unseen - 1) {
            const int64_t index = first - tile->keys.begin + __builtin_ctzll(unseen);
            head->rows[index] = head->rows[length(tile->keys) + index] = zero_row;
        }
    }
}

/* A page elsewhere in memory misses the TLB too, which takes longer than prefetching allows for. */
static void touch_pages(const struct job *job, struct range columns) {
    const lowtri_attention *args = &job->call->args;
    const int64_t size = args->pages.page_size, end = min64(columns.end, job->keys.end);
    if (size < MIN_SLICE_KEYS) return;
    for (int64_t page = divide_up(columns.begin, size); page * size < end; page++) {
        const int64_t number = job->sequence->page_table[page];
        __builtin_prefetch(row_address(&args->k, number, job->kv_head, 0));
        __builtin_prefetch(row_address(&args->v, number, job->kv_head, 0));
    }
}

static void list_rows(const struct decode *state) {
    const lowtri_attention *args = &state->job->call->args;
    const struct range keys = state->tile->keys;
    const struct range next = {keys.end, keys.end + state->job->method.prefetch};
    for (int64_t i = 0; i < state->head_count; i++) {
        const struct decode_head *head = &state->heads[i];
        locate_rows(&head->job, &args->k, keys, head->rows);
        locate_rows(&head->job, &args->v, keys, head->rows + length(keys));
        locate_rows(&head->job, &args->k, next, head->rows + 2 * length(keys));
        if (state->tile->mixed) skip_unseen_rows(state->tile, head);
    }
    if (state->job->method.prefetch)
        touch_pages(state->job, (struct range){keys.end + 1, keys.end + 1 + DECODE_TILE_KEYS});
}

/* Nothing has fetched a job's first keys ahead of time, so ask for them all at once. */
static void prefetch_first_keys(const struct decode *state) {
    const struct job *job = state->job;
    const lowtri_attention *args = &job->call->args;
    const int64_t count = job->method.prefetch / state->head_count;
    if (length(job->keys) <= DECODE_TILE_KEYS) return;
    for (const struct decode_head *head = state->heads; head < state->heads + state->head_count;
         head++) {
        locate_rows(&head->job, &args->k, (struct range){job->keys.begin, job->keys.begin + count},
                    head->rows);
        struct lookahead ahead =
            spread_rows(head->rows, count, bytes_in(args->k.type, args->width), 1);
        prefetch_some(&ahead);
    }
}

/* A power of two. Sums run on from one slice to the next, so it changes no result. */
INLINE int64_t slice_keys(const lowtri_tensor *tensor, int64_t width) {
    int64_t keys = MAX_SLICE_KEYS;
    while (keys > MIN_SLICE_KEYS && (bytes_in(tensor->type, width) > SLICE_BYTES / keys ||
                                     tensor->token_stride > SLICE_SPAN / keys))
        keys /= 2;
    return keys;
}

/* For each head, the list whose rows are read `prefetch` rows after its own. That is never
 * more than `prefetch` entries further on. */
INLINE void find_lists_ahead(const struct decode *state, uint32_t slice, const char **ahead[]) {
    const uint32_t lap = (uint32_t)state->head_count * slice;
    for (uint32_t head = 0; head < state->head_count; head++) {
        const uint32_t place = head * slice + (uint32_t)state->job->method.prefetch;
        ahead[head] = state->heads[place % lap / slice].rows + place / lap * slice + place % slice;
    }
}

/* Copies rows whose elements lie apart. They keep their type, so that strides change no bit. */
INLINE void stage_slice(const struct decode *state, const lowtri_tensor *tensor, const char **rows,
                        const struct listed_rows *slice) {
    const int64_t stride = staged_stride(slice->width);
    for (int64_t i = 0; i < slice->count; i++) {
        if (rows[i] != zero_row)
            rows[i] =
                contiguous_row(tensor, rows[i], slice->width, (char *)(state->staged + i * stride));
    }
}

/* Runs QK or PV of every head over the listed tile. */
INLINE void multiply_tile(enum product_kind kind, const struct decode *state) {
    const struct job *job = state->job;
    const lowtri_attention *args = &job->call->args;
    const lowtri_tensor *tensor = kind == SCORES ? &args->k : &args->v;
    const int64_t width = kind == SCORES ? args->width : args->value_width;
    const int64_t key_bytes = bytes_in(args->k.type, args->width);
    const int64_t value_bytes = bytes_in(args->v.type, args->value_width);
    const struct range keys = keys_within(state->tile);
    const int64_t slice = slice_keys(tensor, width);
    const char **ahead[MAX_JOB_HEADS];
    find_lists_ahead(state, (uint32_t)slice, ahead);

    struct row_product product = {
        .row_count = state->heads->set->count,
        .in_int8 = job->method.uses_int8_dot,
        .stride = kind == SCORES ? state->query_stride : state->value_stride,
    };
    for (int64_t first = keys.begin; first < keys.end; first += slice) {
        const int64_t index = first - keys.begin + (kind == SCORES ? 0 : length(keys));
        const int64_t fetched = index + (state->head_count > 1 ? 0 : job->method.prefetch);
        product.ahead_bytes =
            fetched >= length(keys) && fetched < 2 * length(keys) ? value_bytes : key_bytes;
        for (int64_t i = 0; i < state->head_count; i++) {
            const struct decode_head *head = &state->heads[i];
            product.cache = (struct listed_rows){
                tensor->type, width, min64(slice, keys.end - first), head->rows + index};
            product.ahead = job->method.prefetch ? ahead[i] + index : NULL;
            product.vectors = kind == SCORES ? head->queries : head->tile_values;
            product.scores = head->scores + first;
            if (!has_contiguous_rows(tensor))
                stage_slice(state, tensor, head->rows + index, &product.cache);
            if (kind == SCORES)
                row_scores(&product);
            else
                row_values(&product);
        }
    }
}

#endif
