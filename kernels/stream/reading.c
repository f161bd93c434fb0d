#include "kernels/stream/reading.h"

#include "kernels/base/bits.h"
#include "kernels/base/cache_rows.h"
#include "kernels/base/prefetch.h"
#include "kernels/base/product.h"
#include "kernels/formats/convert.h"

enum {
    MIN_SLICE_KEYS = 8,
    SLICE_BYTES = 9000, /* of one head, or of all that lie side by side */
    SLICE_SPAN = 36000, /* with the gaps: at a wide stride, rows crowd into a few of L1's sets */
};

/* Keys that no row sees are not read at all. */
INLINE void skip_unseen_keys(const struct tile *tile, const struct decode_head *head) {
    for (int64_t first = tile->keys.begin; first < tile->keys.end; first += LANES) {
        const int64_t key = first - tile->origin;
        uint32_t seen = 0;
        for (int row = 0; row < head->set->count; row++)
            seen |= tile->visible[key / LANE_KEYS][row] >> key % LANE_KEYS;
        for (uint64_t unseen = bits_between(0, LANES) & ~seen; unseen; unseen &= unseen - 1) {
            const int64_t index = first - tile->keys.begin + __builtin_ctzll(unseen);
            head->cache_rows[index] = head->cache_rows[length(tile->keys) + index] = zero_row;
        }
    }
}

/* A page elsewhere in memory misses the TLB too, which takes longer than prefetching allows for. */
static void touch_pages(const struct job *job, struct range columns) {
    const struct cache_view *cache = job->cache;
    const int64_t size = cache->page_size, end = min64(columns.end, job->keys.end);
    if (size < MIN_SLICE_KEYS) return;
    for (int64_t page = divide_up(columns.begin, size); page * size < end; page++) {
        const int64_t number = job->sequence->page_table[page];
        __builtin_prefetch(row_address(&cache->k.tensor, number, job->kv_head, 0));
        __builtin_prefetch(row_address(&cache->v.tensor, number, job->kv_head, 0));
    }
}

INLINE bool fills_token(const struct matrix *matrix, int64_t heads) {
    return matrix->tensor.head_stride == row_bytes(matrix) &&
           matrix->tensor.token_stride == heads * row_bytes(matrix);
}

/* A job with all the heads of a token-major cache reads one run of memory. */
INLINE bool lie_side_by_side(const struct decode *state) {
    const struct cache_view *cache = state->job->cache;
    return state->head_count > 1 && fills_token(&cache->k, state->head_count) &&
           fills_token(&cache->v, state->head_count);
}

static void list_cache_rows(const struct decode *state) {
    const struct cache_view *cache = state->job->cache;
    const struct range keys = state->tile->keys;
    for (int64_t i = 0; i < state->head_count; i++) {
        const struct decode_head *head = &state->heads[i];
        const int64_t ahead = !lie_side_by_side(state) ? state->prefetch
                              : i == 0                 ? max64(MAX_SLICE_KEYS, state->prefetch)
                                                       : 0;
        const struct range next = {keys.end, keys.end + ahead};
        locate_rows(&head->job, &cache->k.tensor, keys, head->cache_rows);
        locate_rows(&head->job, &cache->v.tensor, keys, head->cache_rows + length(keys));
        locate_rows(&head->job, &cache->k.tensor, next, head->cache_rows + 2 * length(keys));
        if (state->tile->mixed) skip_unseen_keys(state->tile, head);
    }
    if (state->prefetch)
        touch_pages(state->job, (struct range){keys.end + 1, keys.end + 1 + DECODE_KEY_TILE});
}

static void prefetch_rows(const struct decode_head *head, const struct matrix *matrix,
                          int64_t count) {
    const struct range keys = head->job.keys;
    count = min64(count, length(keys));
    if (count <= 0) return;
    locate_rows(&head->job, &matrix->tensor, (struct range){keys.begin, keys.begin + count},
                head->cache_rows);
    struct prefetcher ahead = spread_rows(head->cache_rows, count, row_bytes(matrix), 1);
    prefetch_some(&ahead, INTO_L2);
}

void prefetch_first_keys(const struct decode *state) {
    const struct job *job = state->job;
    const int64_t count = state->prefetch / state->head_count;
    for (int64_t i = 0; i < state->head_count; i++) {
        prefetch_rows(&state->heads[i], &job->cache->k, count);
        prefetch_rows(&state->heads[i], &job->cache->v, count - length(job->keys));
    }
}

/* A power of two. Sums in f32 run on from one slice to the next, so there it changes no result.
 * Integer weights share a unit within a slice, so for panels it is fixed. */
INLINE int64_t slice_keys(const struct decode *state, const struct matrix *matrix) {
    const int64_t bytes = row_bytes(matrix);
    const int64_t span = lie_side_by_side(state) ? SLICE_BYTES : SLICE_SPAN;
    int64_t keys = MAX_SLICE_KEYS;
    while (!state->engine->uses_panel && keys > MIN_SLICE_KEYS &&
           (bytes > SLICE_BYTES / keys || matrix->tensor.token_stride > span / keys))
        keys /= 2;
    return keys;
}

/* Heads read a slice each in turn, so what is read `prefetch` rows after one head's row is usually
 * in another head's list. This finds that place for each head's first row. It is never more than
 * `prefetch` entries into a list. */
INLINE void find_rows_ahead(const struct decode *state, uint32_t slice, const char **ahead[]) {
    const uint32_t rows_per_round = (uint32_t)state->head_count * slice;
    for (uint32_t head = 0; head < state->head_count; head++) {
        const uint32_t order = head * slice + (uint32_t)state->prefetch;
        const uint32_t round = order / rows_per_round, reader = order % rows_per_round / slice;
        ahead[head] = state->heads[reader].cache_rows + round * slice + order % slice;
    }
}

/* Heads that lie side by side each fetch a share of the next slice's keys, for all of them. Memory
 * is then asked for in the order of its addresses, which it serves far sooner than a head's rows.
 */
INLINE struct rows_ahead share_of_next_slice(const struct decode *state, int64_t head,
                                             int64_t first, int64_t count, int64_t row_bytes) {
    const uint32_t heads = (uint32_t)state->head_count;
    const int64_t begin = (uint32_t)(head * count) / heads;
    const int64_t end = (uint32_t)((head + 1) * count) / heads;
    return (struct rows_ahead){state->heads->cache_rows + first + begin, end - begin,
                               heads * row_bytes};
}

/* Copies rows that cannot be read in place. Blocks that have int8 products stay blocks. */
static void gather_slice(const struct decode *state, const struct matrix *matrix, const char **rows,
                         struct slice *slice) {
    const int64_t stride = padded_stride(matrix->width);
    const bool widens = !has_trait(slice->type, FORMAT_INT8);
    if (widens) {
        widen_rows(state->spare_slice, stride, matrix, rows, slice->count);
        slice->type = LOWTRI_F32;
        if (state->engine->uses_panel) slice->width = round_up(slice->width, LANES);
    }
    for (int64_t i = 0; i < slice->count; i++) {
        char *spare = (char *)(state->spare_slice + i * stride);
        if (rows[i] != zero_row)
            rows[i] =
                widens ? spare : contiguous_row(&matrix->tensor, rows[i], matrix->width, spare);
    }
}

INLINE void multiply_tile(enum product_kind kind, const struct decode *state) {
    const struct job *job = state->job;
    const struct matrix *matrix = kind == QK ? &job->cache->k : &job->cache->v;
    const int64_t key_bytes = row_bytes(&job->cache->k), value_bytes = row_bytes(&job->cache->v);
    const bool is_in_place = reads_in_place(state->engine, matrix);
    const struct range keys = keys_within(state->tile);
    const int64_t slice = slice_keys(state, matrix);
    const char **ahead[MAX_JOB_HEADS];
    find_rows_ahead(state, (uint32_t)slice, ahead);
    const bool side_by_side = lie_side_by_side(state);
    const int64_t lead = side_by_side            ? max64(slice, state->prefetch / state->head_count)
                         : state->head_count > 1 ? 0
                                                 : state->prefetch;

    struct row_product product = {
        .row_count = state->heads->set->count,
        .stride = kind == QK ? state->query_stride : state->value_stride,
        .panel = state->panel,
    };
    for (int64_t first = keys.begin, end = 0; first < keys.end; first = end) {
        end = min64((first | (slice - 1)) + 1, keys.end);
        const int64_t index = first - keys.begin + (kind == QK ? 0 : length(keys));
        const int64_t fetched = index + lead;
        const int64_t bytes =
            fetched >= length(keys) && fetched < 2 * length(keys) ? value_bytes : key_bytes;
        for (int64_t i = 0; i < state->head_count; i++) {
            const struct decode_head *head = &state->heads[i];
            product.cache = (struct slice){matrix->tensor.type, matrix->width, end - first,
                                           head->cache_rows + index};
            if (state->prefetch)
                product.ahead = side_by_side
                                    ? share_of_next_slice(state, i, fetched, end - first, bytes)
                                    : (struct rows_ahead){ahead[i] + index, end - first, bytes};
            product.vectors = kind == QK ? head->queries : head->tile_values;
            product.scores = head->scores + first;
            if (!is_in_place) gather_slice(state, matrix, head->cache_rows + index, &product.cache);
            (kind == QK ? state->engine->scores : state->engine->values)(&product);
        }
    }
}

void stream_keys(const struct decode *state) {
    const struct tile *tile = state->tile;
    list_cache_rows(state);
    multiply_tile(QK, state);
    TRACE(state->job->trace, tiles, state->head_count);
    TRACE(state->job->trace, pairs[state->job->method.algorithm->id][state->engine->id],
          state->head_count * state->heads->set->count * live_key_count(tile, tile->keys));
}

void stream_values(const struct decode *state) {
    multiply_tile(PV, state);
}
