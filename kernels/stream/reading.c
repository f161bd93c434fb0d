#include "kernels/stream/reading.h"

#include "kernels/base/bits.h"
#include "kernels/base/cache_rows.h"
#include "kernels/formats/convert.h"
#include "kernels/stream/lookahead.h"

enum {
    MIN_SLICE_KEYS = 8,
    COLD_SLICE_KEYS = 8,
    ROUND_OVER_SLICE = 2, /* all the heads' slices, which wait in L2 */
};

/* Sums in f32 run on from one slice to the next, so there its length changes no result. Integer
 * weights share a unit within a slice, so for panels it is fixed. */
static int64_t slice_keys(const struct decode *state) {
    if (state->engine->uses_panel) return MAX_SLICE_KEYS;
    const struct cache_view *cache = state->job->cache;
    const int64_t bytes = max64(row_bytes(&cache->k), row_bytes(&cache->v));
    const int64_t room = (int64_t)value_of(state->job->method.variants, VARIANT_SLICE_KIB) << 10;
    int64_t keys = MAX_SLICE_KEYS;
    /* Each slice reads Q and the sums once more, so it is not cut finer than those. */
    const int64_t least = clamp64(2 * length(state->job->rows), MIN_SLICE_KEYS, MAX_SLICE_KEYS / 2);
    while (keys / 2 >= least && bytes * keys > room) keys /= 2;
    while (keys > 2 * MIN_SLICE_KEYS && state->head_count * bytes * keys > ROUND_OVER_SLICE * room)
        keys /= 2;
    return keys;
}

void choose_reading(struct decode *state) {
    const struct matrix *k = &state->job->cache->k, *v = &state->job->cache->v;
    state->operands[QK] = (struct operand){k, .is_in_place = reads_in_place(state->engine, k)};
    state->operands[PV] = (struct operand){v, .is_in_place = reads_in_place(state->engine, v)};
    state->slice_keys = slice_keys(state);
    choose_lead(state);
}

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
    if (size < MIN_SLICE_KEYS || job->sequence->key_list) return;
    for (int64_t page = divide_up(columns.begin, size); page * size < end; page++) {
        const int64_t number = job->sequence->page_table[page];
        __builtin_prefetch(row_address(&cache->k.tensor, number, job->kv_head, 0));
        __builtin_prefetch(row_address(&cache->v.tensor, number, job->kv_head, 0));
    }
}

static void list_cache_rows(const struct decode *state) {
    const struct cache_view *cache = state->job->cache;
    const struct range keys = state->tile->keys, next = next_keys(state);
    for (int64_t i = 0; i < state->head_count; i++) {
        const struct decode_head *head = &state->heads[i];
        locate_rows(&head->job, &cache->k.tensor, keys, head->cache_rows);
        locate_rows(&head->job, &cache->v.tensor, keys, head->cache_rows + length(keys));
        if (!is_empty(next))
            locate_rows(&head->job, &cache->k.tensor, next, head->cache_rows + 2 * length(keys));
        if (state->tile->mixed) skip_unseen_keys(state->tile, head);
    }
    if (state->lead_keys)
        touch_pages(state->job, (struct range){keys.end + 1, keys.end + 1 + DECODE_KEY_TILE});
}

/* Copies rows that cannot be read in place. They keep their format if its products round in their
 * own way. */
static void gather_slice(const struct decode *state, const struct matrix *matrix, const char **rows,
                         struct slice *slice) {
    const int64_t stride = padded_stride(matrix->width);
    const bool widens = !has_trait(slice->type, FORMAT_INT8) &&
                        (slice->type != LOWTRI_FP8 || state->engine->uses_panel);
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

INLINE void multiply_tile(enum product_kind kind, struct decode *state) {
    const struct job *job = state->job;
    const struct operand *operand = &state->operands[kind];
    const struct matrix *matrix = operand->matrix;
    const struct range keys = keys_within(state->tile);
    state->ahead.pace = (int64_t)(operand->pace * state->haste + 0.5F);
    struct row_product product = {
        .row_count = state->heads->set->count,
        .register_rows = value_of(job->method.variants, VARIANT_REGISTER_ROWS),
        .ahead = &state->ahead,
        .stride = kind == QK ? state->query_stride : state->value_stride,
        .panel = state->panel,
    };
    for (int64_t first = keys.begin, end = 0; first < keys.end; first = end) {
        /* The first of some heads that lie side by side would outrun a lead that is still short. */
        const int64_t slice = state->owed_bytes ? COLD_SLICE_KEYS : state->slice_keys;
        end = min64((first | (slice - 1)) + 1, keys.end);
        const int64_t index = first - keys.begin + (kind == QK ? 0 : length(keys));
        for (int64_t i = 0; i < state->head_count; i++) {
            const struct decode_head *head = &state->heads[i];
            product.cache = (struct slice){matrix->tensor.type, matrix->width, end - first,
                                           head->cache_rows + index};
            product.vectors = kind == QK ? head->queries : head->tile_values;
            product.scores = head->scores + first;
            if (!operand->is_in_place)
                gather_slice(state, matrix, head->cache_rows + index, &product.cache);
            build_lead_up(state, slice * operand->fetched_bytes);
            (kind == QK ? state->engine->scores : state->engine->values)(&product);
        }
    }
}

void stream_keys(struct decode *state) {
    const struct tile *tile = state->tile;
    list_cache_rows(state);
    if (state->lead_keys) look_ahead(state);
    multiply_tile(QK, state);
    build_lead_up(state, state->owed_bytes);
    TRACE(state->job->trace, unrolled_tiles,
          !state->engine->uses_panel &&
              unrolled_width(state->job->cache->k.tensor.type, state->job->cache->k.width));
    TRACE(state->job->trace, tiles, state->head_count);
    TRACE(state->job->trace, pairs[state->job->method.algorithm->id][state->engine->id],
          state->head_count * state->heads->set->count * live_key_count(tile, tile->keys));
}

void stream_values(struct decode *state) {
    multiply_tile(PV, state);
    if (state->lead_keys) TRACE(state->job->trace, prefetched_bytes, bytes_fetched(state));
}
