#include "dispatch/profile/crossovers.h"

#include "kernels/contract/formats.h"
#include "kernels/contract/range.h"

/* ---- Algorithms ---- */

static bool can_stream_in_int8(const struct kernel_set *kernels, const struct problem *problem) {
    return kernels->stream_engines[STREAM_INT8] && has_trait(problem->key_type, FORMAT_INT8);
}

static bool streams_in_int8(const struct kernel_set *kernels, const struct problem *problem) {
    return problem->allows_int8_dot && can_stream_in_int8(kernels, problem);
}

static bool prefills_in_bf16(const struct kernel_set *kernels, const struct problem *problem) {
    return problem->allows_bf16_dot && prefills_in(kernels, ENGINE_BF16);
}

static bool has_codes(const struct problem *problem) {
    return is_quantised(problem->key_type) && !has_trait(problem->key_type, FORMAT_INT8);
}

/* Each register tile of decode widens K and V anew. */
static int64_t most_decode_rows(const struct kernel_set *kernels, const struct problem *problem) {
    const struct thresholds *most = kernels->thresholds;
    if (has_codes(problem)) return most->code_rows;
    if (has_trait(problem->key_type, FORMAT_SLOW_TO_WIDEN) && !streams_in_int8(kernels, problem))
        return most->slow_format_rows;
    const int64_t rows = problem->key_type == LOWTRI_F32 ? most->f32_rows : most->halves_rows;
    return problem->width < WIDE_COLUMNS ? min64(rows, most->narrow_rows) : rows;
}

/* Over a tile of keys or less, the work for each row outweighs the products, and prefill does that
 * work for a vector of rows at once. Its lanes must be three quarters full, or only over half where
 * that work weighs most: with the fewest keys, or narrow heads. */
static bool is_short_prefill(const struct kernel_set *kernels, const struct problem *problem) {
    if (problem->queries <= 1 || problem->keys > TILE_STEP) return false;
    const int64_t rows = folded_rows(problem), room = round_up(rows, kernels->lanes);
    const bool rows_weigh_most = problem->keys <= (rows > kernels->lanes ? 2 : 1) * FEWEST_KEYS ||
                                 problem->width < TILE_STEP;
    return rows_weigh_most ? 2 * rows > room : 4 * rows >= 3 * room;
}

/* Whether prefill beats both algorithms that stream, even on rows that either would take. */
static bool is_for_prefill(const struct kernel_set *kernels, const struct problem *problem) {
    const int64_t rows = folded_rows(problem), lanes = kernels->lanes;
    if (is_short_prefill(kernels, problem)) return true;
    if (rows < LEAST_PREFILL_ROWS || streams_in_int8(kernels, problem)) return false;
    if (prefills_in_bf16(kernels, problem)) return true;
    const bool decodes_faster =
        rows <= most_decode_rows(kernels, problem) && problem->keys > SHORT_CACHE_KEYS &&
        problem->width >= TILE_STEP &&
        bytes_in(problem->key_type, problem->width) <= MOST_DECODE_ROW_BYTES;
    return rows % lanes == 0 && !decodes_faster;
}

/* Past a vector and a half of rows, prefill wins if it fills five sixths of its lanes, or may use
 * dot products of one instruction. On codes it wins with one vector that is nearly full. */
static bool suits_few_rows(const struct kernel_set *kernels, const struct problem *problem) {
    const int64_t rows = folded_rows(problem), lanes = kernels->lanes;
    if (has_codes(problem) && rows <= lanes && 8 * rows >= 7 * lanes) return false;
    if (2 * rows <= 3 * lanes) return true;
    if (prefills_in_bf16(kernels, problem)) return false;
    if (problem->allows_int16_dot && prefills_in(kernels, ENGINE_INT16) &&
        prefills_in(kernels, ENGINE_INT8))
        return false;
    return rows < kernels->algorithms[ALGORITHM_FEW_ROWS]->set_rows &&
           6 * rows <= 5 * round_up(rows, lanes);
}

const struct algorithm *lowtri_fastest_algorithm(const struct kernel_set *kernels,
                                                 const struct problem *problem) {
    if (is_for_prefill(kernels, problem)) return kernels->algorithms[ALGORITHM_PREFILL];
    if (folded_rows(problem) <= most_decode_rows(kernels, problem))
        return kernels->algorithms[ALGORITHM_DECODE];
    return kernels
        ->algorithms[suits_few_rows(kernels, problem) ? ALGORITHM_FEW_ROWS : ALGORITHM_PREFILL];
}

/* ---- Engines ---- */

/* Integers save on every product, and cost on every row of Q, K and V that is scaled to them. */
static bool gains_from_integers(const struct kernel_set *kernels, enum engine_id engine,
                                const struct problem *problem) {
    /* So few rows leave f32 bound by memory, on a cache that it need not even pack. */
    if (problem->key_type == LOWTRI_F32 && problem->keys > SHORT_CACHE_KEYS &&
        folded_rows(problem) <= 2 * (int64_t)kernels->lanes)
        return false;
    const int64_t keys = problem->typical_keys ? problem->typical_keys : problem->keys;
    const double rows = (double)folded_rows(problem),
                 columns = problem->width + problem->value_width;
    const double packed_rows = rows + (double)min64(problem->keys, problem->queries + keys);
    const double products = rows * (double)keys * columns / packed_rows;
    if (!prefills_in(kernels, ENGINE_INT8))
        return columns >= LEAST_SLOW_INTEGER_COLUMNS && products >= LEAST_SLOW_INTEGER_PRODUCTS;
    if (engine == ENGINE_INT8 && prefills_in(kernels, ENGINE_BF16) &&
        keys < LEAST_KEYS_FOR_INT8_OVER_BF16)
        return false;
    return columns >= LEAST_INTEGER_COLUMNS && products >= LEAST_INTEGER_PRODUCTS;
}

/* On real activations, most rows that bf16 or int8 would round are handed to int16 anyway. */
static bool yields_to_int16(const struct kernel_set *kernels, enum engine_id engine,
                            const struct problem *problem) {
    const bool is_exact = problem->query_type == LOWTRI_BF16 && problem->key_type == LOWTRI_BF16;
    return engine > ENGINE_INT16 && !is_exact && prefills_in(kernels, ENGINE_INT16) &&
           gains_from_integers(kernels, ENGINE_INT16, problem);
}

enum offer lowtri_engine_offer(const struct kernel_set *kernels, unsigned features,
                               const struct algorithm *algorithm, enum engine_id engine,
                               const struct problem *problem) {
    if (algorithm->streams_cache)
        return engine == ENGINE_INT8 && can_stream_in_int8(kernels, problem) ? OFFERED
                                                                             : NOT_OFFERED;
    if (!prefills_in(kernels, engine) ||
        (engine == ENGINE_INT8 && !has_trait(problem->key_type, FORMAT_INT8)))
        return NOT_OFFERED;
    if (engine == ENGINE_INT16 && !prefills_in(kernels, ENGINE_INT8) &&
        kernels->thresholds->int16_needs & ~features)
        return OFFERED_BUT_SLOWER;
    const bool gains = engine == ENGINE_BF16 || gains_from_integers(kernels, engine, problem);
    return gains && !yields_to_int16(kernels, engine, problem) ? OFFERED : OFFERED_BUT_SLOWER;
}

/* Intel's bf16 dot products are reported slower than its FMA, so there they must win a tuning. */
const struct kernel_set *lowtri_bf16_kernels(const struct kernel_set *const *usable, int count,
                                             bool is_intel) {
    int index = 0;
    while (is_intel && index < count - 1 && prefills_in(usable[index], ENGINE_BF16)) index++;
    return usable[index];
}
