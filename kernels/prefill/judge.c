/* Every size and error here is squared. */
#include "kernels/prefill/judge.h"

#include <float.h>

#include "kernels/base/bits.h"
#include "kernels/formats/convert.h"
#include "kernels/prefill/transpose.h"

/* A key's square carries its index in the tile in its lowest bits, so a maximum finds both. */
enum { INDEX_BITS = MAX_KEY_TILE - 1 };

/* The square of a row that is not finite, or too large or small for int16 to scale. */
#define WILD 0x1p127F

struct judge {
    const struct rescoring *task;
    const struct qk_engine *engine;
    const float *lanes,
        *keys; /* as it packed them: from the set's first row, and the tile's origin */
    int64_t stride;
};

/* What an engine's error is a multiple of. */
struct sizes {
    vec norms, terms, block_peaks;
};

/* ---- Norms ---- */

INLINE vec tame(vec squares) {
    return (vec)vec_select(squares < WILD, (vec_u32)squares, (vec_u32)vec_splat(WILD));
}

INLINE vec squares_from_units(const struct judge *judge, vec units) {
    const vec norms = units * judge->engine->units_in_norm;
    return tame(norms * norms);
}

static vec squares_from_rows(const struct matrix *matrix, const char *const rows[LANES],
                             float *floats) {
    const int64_t width = matrix->width, stride = padded_stride(width);
    widen_rows(floats, stride, matrix, rows, LANES);
    vec parts[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) parts[i] = vec_zero();
    for (int64_t column = 0; column < width; column += LANES) {
        UNROLLED for (int i = 0; i < LANES; i++) {
            const vec x = vec_load(floats + i * stride + column);
            parts[i] = vec_fma(x, x, parts[i]);
        }
    }
    vec squares = vec_sums(parts);
    for (uint32_t tiny = vec_at_most(squares, vec_splat(0x1p-80F)); tiny; tiny &= tiny - 1) {
        const int i = __builtin_ctz(tiny);
        for (int64_t column = 0; rows[i] != zero_row && column < width; column++)
            if (floats[i * stride + column] != 0) squares[i] = WILD;
    }
    return (vec)vec_select(squares <= 0x1p118F, (vec_u32)squares, (vec_u32)vec_splat(WILD));
}

static int64_t place_of_unit(const struct judge *judge) {
    return judge->engine->row_lanes(judge->task->keys->width) - 1;
}

static void measure_rows(const struct judge *judge) {
    const struct rescoring *task = judge->task;
    for (int first = 0; first < task->rows.set->count; first += LANES) {
        float *squares = task->fine_rows->squares + first;
        if (judge->engine->units_in_norm != 0) {
            const float *units = judge->lanes + place_of_unit(judge) * PANEL_ROWS + first;
            vec_store(squares, squares_from_units(judge, vec_load(units)));
            continue;
        }
        const char *rows[LANES];
        locate_lanes(task->job, task->rows.matrix, task->rows.set, first, rows);
        vec_store(squares, squares_from_rows(task->rows.matrix, rows, task->room->rows));
    }
    task->fine_rows->has_squares = true;
}

static vec squares_of_keys(const struct judge *judge, struct range columns) {
    const struct rescoring *task = judge->task;
    if (judge->engine->units_in_norm == 0) {
        const char *rows[LANES];
        locate_rows(task->job, &task->keys->tensor, columns, rows);
        return squares_from_rows(task->keys, rows, task->room->rows);
    }
    const struct range live = intersection(columns, task->tile->live);
    const float *unit =
        judge->keys + (live.begin - task->tile->origin) * judge->stride + place_of_unit(judge);
    float units[LANES] = {0};
    for (int64_t column = live.begin; column < live.end; column++, unit += judge->stride)
        units[column - columns.begin] = *unit;
    return squares_from_units(judge, vec_load(units));
}

static void measure_keys(const struct judge *judge) {
    const struct rescoring *task = judge->task;
    const struct range columns = whole_grains(task->tile, task->tile->live, LANES);
    for (int64_t column = columns.begin; column < columns.end; column += LANES) {
        const int64_t key = column - task->tile->origin;
        const vec squares = vec_max(squares_of_keys(judge, (struct range){column, column + LANES}),
                                    vec_splat(FLT_MIN));
        vec_store(task->fine_keys->squares + key, (vec)(((vec_u32)squares & ~(uint32_t)INDEX_BITS) |
                                                        (vec_lane_numbers() + (uint32_t)key)));
    }
    task->fine_keys->has_squares = true;
}

static float greatest_key(const struct rescoring *task) {
    const struct range keys = keys_within(task->tile);
    vec greatest = vec_zero();
    for (int64_t key = round_down(keys.begin, LANES); key < keys.end; key += LANES) {
        const vec_i32 squares = (vec_i32)vec_load(task->fine_keys->squares + key);
        const vec_i32 indices = squares & INDEX_BITS;
        greatest = vec_max(
            (vec)(squares & (indices >= (int32_t)keys.begin) & (indices < (int32_t)keys.end)),
            greatest);
    }
    return vec_reduce_max(greatest);
}

/* Zero for a row that sees no key. */
static vec greatest_visible_keys(const struct rescoring *task, int first_row) {
    const struct range keys = keys_within(task->tile);
    vec greatest = vec_zero();
    for (int64_t key = keys.begin; key < keys.end; key += PANEL_GRAIN) {
        vec x[PANEL_GRAIN];
        UNROLLED for (int i = 0; i < PANEL_GRAIN; i++) x[i] =
            keep_visible_rows(task->tile, first_row, key + i,
                              vec_splat(task->fine_keys->squares[key + i]), vec_zero());
        greatest = vec_max(vec_max(vec_max(x[0], x[1]), vec_max(x[2], x[3])), greatest);
    }
    return greatest;
}

INLINE vec norms_of(const struct rescoring *task, int first_row, vec keys) {
    const vec rows = vec_load(task->fine_rows->squares + first_row);
    const vec norms = rows * keys * task->rows.scale * task->rows.scale;
    return (vec)((vec_i32)norms | (rows >= WILD) | (keys >= WILD)); /* all ones are NaN */
}

/* ---- One key against a vector of rows ---- */

static vec sum_terms(const float *lanes, const float *key, int64_t width) {
    vec sums[PANEL_GRAIN] = {0};
    for (int64_t column = 0; column < width; column += PANEL_GRAIN) {
        UNROLLED for (int i = 0; i < PANEL_GRAIN; i++) {
            const vec term = vec_load(lanes + (column + i) * PANEL_ROWS) * key[column + i];
            sums[i] = vec_fma(term, term, sums[i]);
        }
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static vec sum_block_peaks(const float *lanes, const float *key, int64_t width) {
    vec sum = vec_zero();
    for (int64_t first = 0; first < width; first += QUANT_BLOCK) {
        vec peaks[2] = {0}, squares = vec_zero();
        UNROLLED for (int i = 0; i < QUANT_BLOCK; i++) peaks[i % 2] =
            vec_max(vec_abs(vec_load(lanes + (first + i) * PANEL_ROWS)), peaks[i % 2]);
        UNROLLED for (int i = 0; i < QUANT_BLOCK; i += LANES) squares =
            vec_fma(vec_load(key + first + i), vec_load(key + first + i), squares);
        const vec peak = vec_max(peaks[0], peaks[1]);
        sum = vec_fma(peak * peak, vec_splat(vec_reduce_sum(squares)), sum);
    }
    return sum;
}

INLINE struct sizes measure_pairs(const struct judge *judge, int first_row, int64_t key,
                                  vec norms) {
    const struct rescoring *task = judge->task;
    const int64_t column = task->tile->origin + key, width = task->keys->width;
    if (judge->engine->sum_terms) {
        const vec terms = judge->engine->sum_terms(judge->lanes + first_row,
                                                   judge->keys + key * judge->stride, width);
        return (struct sizes){norms, .terms = terms * task->rows.scale * task->rows.scale};
    }
    const float *lanes = fine_lanes(task, ENGINE_F32) + first_row;
    const char *row = NULL;
    float *floats = task->room->rows;
    locate_rows(task->job, &task->keys->tensor, (struct range){column, column + 1}, &row);
    widen_rows(floats, 0, task->keys, &row, 1);
    if (judge->engine->error.of_block_peaks != 0)
        return (struct sizes){norms, .block_peaks = sum_block_peaks(lanes, floats, width)};
    return (struct sizes){norms, .terms = sum_terms(lanes, floats, width)};
}

/* ---- The verdict ---- */

INLINE vec error_of(struct qk_error error, struct sizes sizes) {
    return sizes.norms * (error.of_norms * error.of_norms) +
           sizes.terms * (error.of_terms * error.of_terms) +
           sizes.block_peaks * (error.of_block_peaks * error.of_block_peaks);
}

/* A bit for each row. NaN never passes. */
INLINE uint32_t passing_rows(struct qk_error error, struct sizes sizes,
                             struct tolerance tolerance) {
    const vec allowed = vec_max(sizes.terms * (tolerance.of_terms * tolerance.of_terms),
                                vec_splat(tolerance.least * tolerance.least));
    return vec_at_most(error_of(error, sizes),
                       vec_min(allowed, vec_splat(tolerance.most * tolerance.most)));
}

/* The rows that pass by the norms alone, which bound the other sizes. */
INLINE uint32_t safe_rows(const struct judge *judge, vec norms) {
    const float least = judge->task->tolerance.least;
    return vec_at_most(error_of(judge->engine->error, (struct sizes){norms, norms, norms}),
                       vec_splat(least * least));
}

/* Of some rows that have `key` for their greatest. Each moves on until an engine may take it. */
INLINE void judge_pairs(const struct judge *judge, int first_row, uint32_t rows, float key,
                        vec norms, uint64_t shares[ENGINE_COUNT]) {
    const struct job *job = judge->task->job;
    const struct sizes sizes =
        measure_pairs(judge, first_row, ((vec_u32)vec_splat(key))[0] & INDEX_BITS, norms);
    for (enum engine_id engine = job->method.engine; engine != ENGINE_F32;
         engine = finer_than(job, engine)) {
        rows &= ~passing_rows(qk_of(job, engine)->error, sizes, judge->task->tolerance);
        if (!rows) return;
        shares[engine] &= ~((uint64_t)rows << first_row);
        shares[finer_than(job, engine)] |= (uint64_t)rows << first_row;
    }
}

static void judge_mixed_lanes(const struct judge *judge, int first_row, uint32_t open,
                              uint64_t shares[ENGINE_COUNT]) {
    const vec keys = greatest_visible_keys(judge->task, first_row);
    const vec norms = norms_of(judge->task, first_row, keys);
    for (open &= ~safe_rows(judge, norms) & ~vec_at_most(keys, vec_zero()); open;) {
        const float key = keys[__builtin_ctz(open)];
        const uint32_t rows =
            open & vec_at_most(keys, vec_splat(key)) & vec_at_most(vec_splat(key), keys);
        judge_pairs(judge, first_row, rows, key, norms, shares);
        open &= ~rows;
    }
}

void share_rows(const struct rescoring *task, struct range rows,
                const struct panel_product *product, uint64_t shares[ENGINE_COUNT]) {
    const struct judge judge = {task, engine_of(task->job)->qk, product->panel - rows.begin,
                                product->packed - keys_within(task->tile).begin * product->stride,
                                product->stride};
    if (!task->fine_rows->has_squares) measure_rows(&judge);
    if (!task->fine_keys->has_squares) measure_keys(&judge);
    memset(shares, 0, ENGINE_COUNT * sizeof *shares);
    shares[task->job->method.engine] = bits_between(rows.begin, rows.end);

    const float greatest = greatest_key(task);
    for (int first = (int)rows.begin; first < rows.end; first += LANES) {
        const vec norms = norms_of(task, first, vec_splat(greatest));
        const uint32_t open =
            (uint32_t)bits_between(0, min64(rows.end - first, LANES)) & ~safe_rows(&judge, norms);
        if (open && task->tile->mixed)
            judge_mixed_lanes(&judge, first, open, shares);
        else if (open)
            judge_pairs(&judge, first, open, greatest, norms, shares);
    }
}
