/* A row that sees an anchor, a key whose bias is above ANCHOR_FLOOR, has a top score of at least
 * ANCHOR_FLOOR - bound, where the bound is the length of its Q times that of its longest K. A bias
 * that lies twice the bound and exp's range below that floor then gives a weight of exactly zero.
 *
 * A row's cut follows from what that row sees and nothing else. Nearly always, one bound for the
 * whole head shows that every row's cut is the highest that there is, SENTINEL_CEILING. */
#include "kernels/masks/weightless.h"

#include <math.h>

#include "kernels/base/bits.h"
#include "kernels/base/cache_rows.h"
#include "kernels/formats/convert.h"
#include "kernels/formats/formats.h"
#include "kernels/masks/dense.h"
#include "kernels/masks/tile_walk.h"

enum { EXP_RANGE = 128 }; /* exp gives zero from -88 down */

#define ROUNDING_ALLOWANCE 1.25 /* for the coarsest engine's products */
#define FLUSHED_SQUARES 0x1p-100
/* Past this, an anchor's bias might be clamped like a sentinel's. */
#define MOST_BIAS_SCALE 0x1p20F

/* ---- Lengths ---- */

/* Each lane keeps its greatest share of a row's squares, so their sum bounds every row. NaN is left
 * out: it spoils a row that is computed whatever the bound. */
INLINE void raise_squares(lowtri_type type, const char *const *rows, int64_t count, int64_t width,
                          vec *most) {
    if (!has_trait(type, FORMAT_FLOAT)) return;
    vec greatest = *most;
    for (int64_t i = 0; i < count; i++) {
        vec squares = vec_zero();
        for (int64_t column = 0; column < width; column += LANES) {
            const vec x = load_vector(type, rows[i], column);
            squares = vec_fma(x, x, squares);
        }
        greatest = (vec)vec_select(squares > greatest, (vec_u32)squares, (vec_u32)greatest);
    }
    *most = greatest;
}

static void measure_rows(const struct matrix *matrix, const char *const *rows, int64_t count,
                         vec *most) {
    const lowtri_tensor *tensor = &matrix->tensor;
    if (has_trait(tensor->type, FORMAT_FLOAT) && has_contiguous_rows(tensor) &&
        matrix->width % LANES == 0) {
        SPECIALISE_BY_TYPE(raise_squares, tensor->type, rows, count, matrix->width, most);
        return;
    }
    alignas(CACHE_LINE) float floats[LOWTRI_MAX_WIDTH];
    for (int64_t i = 0; i < count; i++) {
        widen_row(floats, tensor, rows[i], matrix->width);
        raise_squares(LOWTRI_F32, &(const char *){(const char *)floats}, 1, matrix->width, most);
    }
}

static float square_of_row(const struct matrix *matrix, const char *row) {
    vec squares = vec_zero();
    measure_rows(matrix, &row, 1, &squares);
    return vec_reduce_sum(squares);
}

static float greatest_query_square(const struct job *job) {
    const struct matrix *q = &job->query->q;
    const struct sequence *sequence = job->sequence;
    const int64_t group = job->query->group;
    const char *rows[TILE_STEP];
    vec most = vec_zero();
    for (int64_t head = job->kv_head * group; head < (job->kv_head + 1) * group; head++) {
        for (int64_t first = 0; first < sequence->live_queries; first += TILE_STEP) {
            const int64_t count = min64(TILE_STEP, sequence->live_queries - first);
            for (int64_t i = 0; i < count; i++)
                rows[i] = row_address(&q->tensor, sequence->index, head,
                                      sequence->first_query + first + i);
            measure_rows(q, rows, count, &most);
        }
    }
    return vec_reduce_sum(most);
}

static void measure_keys(const struct job *whole, struct range columns, vec *most) {
    const char *rows[TILE_STEP];
    for (int64_t first = columns.begin; first < columns.end; first += TILE_STEP) {
        const struct range some = {first, min64(first + TILE_STEP, columns.end)};
        locate_rows(whole, &whole->cache->k.tensor, some, rows);
        measure_rows(&whole->cache->k, rows, length(some), most);
    }
}

static float greatest_key_square(const struct job *whole) {
    const struct range queries = {0, whole->sequence->live_queries};
    const struct reach columns =
        columns_within_reach(&whole->mask->rules, whole->sequence, queries);
    vec most = vec_zero();
    measure_keys(whole, columns.near, &most);
    measure_keys(whole, columns.global, &most);
    return vec_reduce_sum(most);
}

/* Raises each row's entry to the square of the longest key that it sees in the tile. */
static void measure_visible_keys(const struct job *whole, const struct row_set *set,
                                 const struct tile *tile, float *squares) {
    const struct range keys = intersection(tile->keys, tile->live);
    const char *rows[TILE_STEP];
    locate_rows(whole, &whole->cache->k.tensor, keys, rows);
    for (int64_t key = keys.begin; key < keys.end; key++) {
        float square = -1; /* a key that no row sees may lie in an evicted page */
        for (int row = 0; row < set->count; row++) {
            if (!is_visible(tile, row, key)) continue;
            if (square < 0) square = square_of_row(&whole->cache->k, rows[key - keys.begin]);
            if (square > squares[row]) squares[row] = square;
        }
    }
}

/* ---- Cuts ---- */

static double longest_distance(const struct sequence *sequence) {
    if (sequence->q_positions) return 0x1p32;
    const struct range queries = {sequence->q_offset, sequence->q_offset + sequence->live_queries};
    return (double)length(hull(queries, sequence->live_keys));
}

/* For an anchored row whose Q and keys are no longer than this. -inf if nothing can be proved. */
static float cut_for(const struct job *job, int64_t head, float query_square, float key_square) {
    const struct score_view *score = job->score;
    const float bias_scale = score->bias_scale ? score->bias_scale[head] : 1;
    if (bias_scale <= 0 || bias_scale > MOST_BIAS_SCALE) return -INFINITY;
    double bound = fabsf(score_scale(job)) *
                   sqrt((query_square + FLUSHED_SQUARES) * (key_square + FLUSHED_SQUARES));
    if (score->softcap != 0 && bound > score->softcap) bound = score->softcap;
    const double penalty = score->alibi_slopes
                               ? fabsf(score->alibi_slopes[head]) * longest_distance(job->sequence)
                               : 0;
    const double cut =
        ANCHOR_FLOOR - ROUNDING_ALLOWANCE * (2 * bound + penalty + EXP_RANGE) / bias_scale;
    return cut > -FLT_MAX ? (float)fmin(cut, SENTINEL_CEILING) : -INFINITY;
}

enum verdict { UNKNOWN, CUTS_AT_CEILING, NEEDS_OWN_CUTS };

static enum verdict judge_head(const struct job *whole) {
    const float queries = greatest_query_square(whole), keys = greatest_key_square(whole);
    const int64_t group = whole->query->group;
    for (int64_t head = whole->kv_head * group; head < (whole->kv_head + 1) * group; head++) {
        if (cut_for(whole, head, queries, keys) < SENTINEL_CEILING) return NEEDS_OWN_CUTS;
    }
    return CUTS_AT_CEILING;
}

/* Jobs that race to find it store the same. */
static enum verdict verdict_on_head(const struct job *job, const struct job *whole,
                                    const struct dense_mask *bias) {
    if (!bias->verdicts) return judge_head(whole);
    uint8_t *known = &bias->verdicts[job->sequence->index * job->cache->kv_heads + job->kv_head];
    enum verdict verdict = __atomic_load_n(known, __ATOMIC_RELAXED);
    if (verdict != UNKNOWN) return verdict;
    verdict = judge_head(whole);
    __atomic_store_n(known, (uint8_t)verdict, __ATOMIC_RELAXED);
    TRACE(job->trace, bounded_heads, 1);
    return verdict;
}

static void find_own_cuts(const struct job *whole, const struct row_set *set, struct tile *tile,
                          float *cuts) {
    float key_squares[MAX_SET_ROWS] = {0};
    struct tile_walk walk = walk_tiles(whole, set->by_any);
    while (next_visible_tile(&walk, set, tile)) measure_visible_keys(whole, set, tile, key_squares);
    for (int i = 0; i < set->count; i++) {
        const struct row *row = &set->rows[i];
        const float query_square = square_of_row(&whole->query->q, query_address(whole, row));
        cuts[i] = cut_for(whole, row->head, query_square, key_squares[i]);
    }
}

/* ---- The rows that they hold for ---- */

static bool may_see_sentinels(const struct job *job, const struct row_set *set,
                              const struct dense_mask *bias) {
    if (!bias->summary.data) return true;
    for (int i = 0; i < set->count; i++) {
        if (mask_address(job, &bias->summary, &set->rows[i])[WHOLE_ROW] & SOME_SENTINEL)
            return true;
    }
    return false;
}

static uint64_t rows_with_keys(const struct row_set *set, const struct tile *tile) {
    if (!tile->mixed) return bits_between(0, set->count);
    uint64_t rows = 0;
    for (int64_t key = 0; key < tile->live.end - tile->origin; key += LANE_KEYS) {
        for (int row = 0; row < set->count; row++)
            rows |= (uint64_t)(tile->visible[key / LANE_KEYS][row] != 0) << row;
    }
    return rows;
}

static void cut_all_rows(struct row_set *set, float cut, enum set_cuts cuts) {
    for (int i = 0; i < set->count; i++) set->rows[i].cut = cut;
    set->cuts = cuts;
}

/* The search starts a tile short of the diagonal, where most masks show every row something. */
static uint64_t anchored_rows(struct job search, struct row_set *set, struct tile *tile) {
    const struct range keys = search.keys;
    const int64_t diagonal = set->rows->query + search.sequence->q_offset;
    const int64_t start = round_down(max64(diagonal - TILE_STEP, 0), TILE_STEP);
    const struct range halves[] = {{start, keys.end}, {keys.begin, start}};
    const uint64_t all = bits_between(0, set->count);
    cut_all_rows(set, ANCHOR_FLOOR, CUTS_EVERY_SENTINEL);

    uint64_t anchored = 0;
    for (int half = 0; half < 2 && anchored != all; half++) {
        search.keys = intersection(halves[half], keys);
        if (is_empty(search.keys)) continue;
        struct tile_walk walk = walk_tiles(&search, set->by_any);
        while (anchored != all && next_visible_tile(&walk, set, tile))
            anchored |= rows_with_keys(set, tile);
    }
    return anchored;
}

void hide_weightless_keys(const struct job *job, struct row_set *set, struct tile *spare) {
    if (!job->method.skips_weightless) return;
    const struct dense_mask *bias = &job->mask->dense[job->mask->dense_count - 1];
    cut_all_rows(set, -INFINITY, CUTS_NOTHING);
    if (!may_see_sentinels(job, set, bias)) return;

    struct job whole = *job; /* which may have only a part of the keys */
    whole.keys = job->sequence->live_keys;
    whole.method.key_tile = TILE_STEP;
    whole.trace = NULL;
    float cuts[MAX_SET_ROWS];
    for (int i = 0; i < MAX_SET_ROWS; i++) cuts[i] = SENTINEL_CEILING;
    if (verdict_on_head(job, &whole, bias) == NEEDS_OWN_CUTS)
        find_own_cuts(&whole, set, spare, cuts);

    const uint64_t anchored = anchored_rows(whole, set, spare);
    for (int i = 0; i < set->count; i++) {
        set->rows[i].cut = anchored >> i & 1 ? cuts[i] : -INFINITY;
        if (set->rows[i].cut < SENTINEL_CEILING) set->cuts = anchored ? CUTS_SOME : CUTS_NOTHING;
    }
}
