/* Products of bf16 pairs. Q could not take the scale without a second rounding, so QK applies it.
 */
#include "bf16_dot.h"
#include "kernels/formats/convert.h"
#include "kernels/formats/formats.h"
#include "kernels/prefill/engines/loops.h"

static void pack_row(float *packed, const struct matrix *matrix, const char *row) {
    const lowtri_tensor *tensor = &matrix->tensor;
    const int64_t width = matrix->width;
    if (is_packed(&bf16_engine, matrix)) {
        widen_contiguous(LOWTRI_F32, packed, row, width / 2); /* a plain copy */
        return;
    }
    alignas(CACHE_LINE) float floats[LOWTRI_MAX_WIDTH + LANES];
    widen_row(floats, tensor, row, width);
    vec_store(floats + round_up(width, LANES), vec_zero());
    for (int64_t column = 0; column < width; column += 2 * LANES) {
        vec_store(packed + column / 2,
                  vec_join_bf16(vec_load(floats + column), vec_load(floats + column + LANES)));
    }
}

static void pack_rows(float *packed, int64_t stride, const struct matrix *matrix,
                      const char *const *rows, int64_t count) {
    for (int64_t i = 0; i < count; i++) pack_row(packed + i * stride, matrix, rows[i]);
}

INLINE void pair_rows(lowtri_type type, float *packed, int64_t stride, const char *const *rows,
                      int64_t count, int64_t width) {
    const int vectors = step_vectors(type);
    for (int64_t i = 0; i < count; i += 2) {
        const char *first_row = rows[i], *second_row = rows[i + 1];
        for (int64_t column = 0; column < width; column += vectors * LANES) {
            vec first[BLOCK_VECTORS], second[BLOCK_VECTORS];
            load_vectors(type, first_row, column, vectors, first);
            load_vectors(type, second_row, column, vectors, second);
            UNROLLED for (int v = 0; v < vectors; v++) {
                vec_store(packed + i / 2 * stride + column + v * LANES,
                          vec_pair_up(first[v], second[v]));
            }
        }
    }
}

/* `count` is even. */
static void pack_values(float *packed, int64_t stride, const struct matrix *matrix,
                        const char *const *rows, int64_t count) {
    const lowtri_tensor *tensor = &matrix->tensor;
    const int64_t width = matrix->width;
    if (has_contiguous_rows(tensor) && width % LANES == 0) {
        SPECIALISE_BY_TYPE(pair_rows, tensor->type, packed, stride, rows, count, width);
        return;
    }
    alignas(CACHE_LINE) float second[LOWTRI_MAX_WIDTH];
    for (int64_t i = 0; i < count; i += 2) {
        float *first = packed + i / 2 * stride;
        widen_row(first, tensor, rows[i], width);
        widen_row(second, tensor, rows[i + 1], width);
        for (int64_t column = 0; column < width; column += LANES) {
            vec_store(first + column,
                      vec_pair_up(vec_load(first + column), vec_load(second + column)));
        }
    }
}

static void bf16_scores(int vectors, const struct panel_product *product) {
    run_product(QK, tile_dot_pairs, true, vectors, product);
}

static void bf16_values(int vectors, const struct panel_product *product) {
    run_product(PV, tile_dot_pairs, false, vectors, product);
}

static inline vec add_visible(vec weights, vec values, const struct tile *tile, int row,
                              int64_t key, vec sum) {
    const vec_u32 first = (vec_u32)keep_visible_rows(tile, row, key, values, vec_zero());
    const vec_u32 second = (vec_u32)keep_visible_rows(tile, row, key + 1, values, vec_zero());
    return vec_dot_pairs(weights, (vec)((first & 0xffff) | (second & 0xffff0000)), sum);
}

static void guarded_values(int vectors, const struct panel_product *product,
                           const struct tile *tile, int first_row) {
    run_guarded_values(add_visible, 2, vectors, product, tile, first_row);
}

/* The weights of keys 2i and 2i + 1 share the place of key i. */
static vec exponentiate(struct range keys, float *scores, vec max) {
    vec sum = vec_zero();
    for (int64_t key = keys.begin; key < keys.end; key += PANEL_GRAIN) {
        vec weights[PANEL_GRAIN];
        sum += weigh_keys(weights, scores + key * PANEL_ROWS, max);
        float *paired = scores + key * (PANEL_ROWS / 2);
        vec_store(paired, vec_pair_up(weights[0], weights[1]));
        vec_store(paired + PANEL_ROWS, vec_pair_up(weights[2], weights[3]));
    }
    return sum;
}

const struct engine bf16_engine = {
    .id = ENGINE_BF16,
    .lane_elements = 2,
    .row_type = LOWTRI_BF16,
    .scales_queries = false,
    .pack_rows = pack_rows,
    .pack_values = pack_values,
    .scores = bf16_scores,
    .values = bf16_values,
    .guarded_values = guarded_values,
    .exponentiate = exponentiate,
};
