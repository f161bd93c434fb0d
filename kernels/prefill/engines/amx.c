/* Products of bf16 pairs on AMX's tiles. The panel is the right operand as it lies, and K, or V
 * transposed, is the left one. Two tiles of each make four of sums. */
#include "kernels/prefill/engines/bf16_pairs.h"
#include "tiles.h"

enum {
    BLOCK_COUNT = 2 * TILE_ROWS,
    BLOCK_VECTORS_WIDE = 2,
    SUM_STRIDE = BLOCK_VECTORS_WIDE * LANES
};

/* ---- Packing V: a row for each column, whose lanes are pairs of keys ---- */

INLINE void transpose_pairs(float *packed, int64_t stride, vec square[LANES]) {
    vec_transpose(square);
    UNROLLED for (int i = 0; i < LANES; i++) vec_store(packed + i * stride, square[i]);
}

/* Up to 2 * LANES rows of bf16. Lanes past them are zero. */
static void pack_square(const struct packing *values, int64_t first) {
    const int64_t pairs = min64((values->count - first) / 2, LANES);
    const char *const *rows = values->rows + first;
    for (int64_t column = 0; column < values->matrix->width; column += LANES) {
        vec square[LANES] = {{0}};
        for (int64_t i = 0; i < pairs; i++) {
            square[i] =
                vec_pair_up(load_bf16(rows[2 * i], column), load_bf16(rows[2 * i + 1], column));
        }
        transpose_pairs(values->packed + column * values->stride + first / 2, values->stride,
                        square);
    }
}

/* The same through floats. Each pair of keys leaves one row of the staging. */
static void pack_awkward_square(const struct packing *values, int64_t first) {
    const int64_t pairs = min64((values->count - first) / 2, LANES), width = values->matrix->width;
    const int64_t stride = padded_stride(width);
    for (int64_t i = 0; i < pairs; i++) {
        alignas(CACHE_LINE) float odd[LOWTRI_MAX_WIDTH];
        float *even = values->staging + i * stride;
        widen_row(even, &values->matrix->tensor, values->rows[first + 2 * i], width);
        widen_row(odd, &values->matrix->tensor, values->rows[first + 2 * i + 1], width);
        for (int64_t column = 0; column < width; column += LANES)
            vec_store(even + column, vec_pair_up(vec_load(even + column), vec_load(odd + column)));
    }
    for (int64_t column = 0; column < width; column += LANES) {
        vec square[LANES] = {{0}};
        for (int64_t i = 0; i < pairs; i++)
            square[i] = vec_load(values->staging + i * stride + column);
        transpose_pairs(values->packed + column * values->stride + first / 2, values->stride,
                        square);
    }
}

static void pack_values(const struct packing *values) {
    const bool is_plain =
        holds_rows_of(values->matrix, LOWTRI_BF16) && values->matrix->width % LANES == 0;
    for (int64_t first = 0; first < values->count; first += 2 * (int64_t)LANES) {
        if (is_plain)
            pack_square(values, first);
        else
            pack_awkward_square(values, first);
    }
}

/* ---- The products ---- */

/* Tiles 0 to 3 are sums, 4 and 5 the left operand, and 6 and 7 the right one. */
#define VECTOR_BYTES (LANES * 4)
static const struct tile_shapes shapes = {
    .palette = 1,
    .row_bytes = {VECTOR_BYTES, VECTOR_BYTES, VECTOR_BYTES, VECTOR_BYTES, TILE_LANES * 4,
                  TILE_LANES * 4, VECTOR_BYTES, VECTOR_BYTES},
    .rows = {TILE_ROWS, TILE_ROWS, TILE_ROWS, TILE_ROWS, TILE_ROWS, TILE_ROWS, TILE_LANES,
             TILE_LANES},
};

struct source {
    const float *first;
    int64_t stride;
};

/* A tile is always whole. At an edge, what lies beyond may be unmapped or NaN, so the real part is
 * copied among zeros. */
INLINE struct source whole_tile(struct source source, int64_t rows, int64_t lanes, int tile_lanes,
                                float spare[TILE_ROWS * TILE_LANES]) {
    if (rows >= TILE_ROWS && lanes >= tile_lanes) return source;
    memset(spare, 0, TILE_ROWS * TILE_LANES * sizeof *spare);
    for (int64_t row = 0; row < min64(rows, TILE_ROWS); row++)
        memcpy(spare + row * TILE_LANES, source.first + row * source.stride,
               (size_t)min64(lanes, tile_lanes) * sizeof *spare);
    return (struct source){spare, TILE_LANES};
}

/* Some keys or value columns, against one or two vectors of rows. */
struct block {
    int64_t first, count;
    int first_vector, vectors;
};

INLINE void sum_block(const struct panel_product *product, struct block block, float *sums) {
    alignas(CACHE_LINE) float spare[TILE_ROWS * TILE_LANES];
    const int64_t steps = steps_over(product->depth, 2), stride = product->stride;
    const bool is_tall = block.count > TILE_ROWS, is_wide = block.vectors > 1;
    TILE_ZERO(0);
    TILE_ZERO(1);
    TILE_ZERO(2);
    TILE_ZERO(3);
    for (int64_t step = 0; step < steps; step += TILE_LANES) {
        const float *left = product->packed + block.first * stride + step;
        const float *right = product->panel + step * PANEL_ROWS + block.first_vector * LANES;
        struct source next =
            whole_tile((struct source){left, stride}, block.count, steps - step, TILE_LANES, spare);
        TILE_LOAD(4, next.first, next.stride);
        next = whole_tile((struct source){right, PANEL_ROWS}, steps - step, LANES, LANES, spare);
        TILE_LOAD(6, next.first, next.stride);
        TILE_MULTIPLY(0, 4, 6);
        if (is_wide) {
            next = whole_tile((struct source){right + LANES, PANEL_ROWS}, steps - step, LANES,
                              LANES, spare);
            TILE_LOAD(7, next.first, next.stride);
            TILE_MULTIPLY(1, 4, 7);
        }
        if (!is_tall) continue;
        next = whole_tile((struct source){left + TILE_ROWS * stride, stride},
                          block.count - TILE_ROWS, steps - step, TILE_LANES, spare);
        TILE_LOAD(5, next.first, next.stride);
        TILE_MULTIPLY(2, 5, 6);
        if (is_wide) TILE_MULTIPLY(3, 5, 7);
    }
    TILE_STORE(0, sums, SUM_STRIDE);
    if (is_wide) TILE_STORE(1, sums + LANES, SUM_STRIDE);
    if (is_tall) TILE_STORE(2, sums + TILE_ROWS * SUM_STRIDE, SUM_STRIDE);
    if (is_tall && is_wide) TILE_STORE(3, sums + TILE_ROWS * SUM_STRIDE + LANES, SUM_STRIDE);
}

INLINE void deliver_block(enum product_kind kind, const struct panel_product *product,
                          struct block block, const float *sums) {
    for (int v = 0; v < block.vectors; v++) {
        const int64_t row = (int64_t)(block.first_vector + v) * LANES;
        vec max = kind == QK ? vec_load(product->maxima + row) : vec_zero();
        const vec factor =
            kind == QK ? vec_splat(product->scale) : vec_load(product->rescale + row);
        for (int64_t i = 0; i < block.count; i++) {
            float *address = product->results + (block.first + i) * PANEL_ROWS + row;
            const vec sum = vec_load(sums + i * SUM_STRIDE + v * LANES);
            const vec result = kind == QK ? sum * factor : vec_fma(vec_load(address), factor, sum);
            max = vec_max(result, max);
            vec_store(address, result);
        }
        if (kind == QK) vec_store(product->maxima + row, max);
    }
}

/* The tiles are the host's again afterwards, as it may configure them its own way. */
INLINE void multiply(enum product_kind kind, int vectors, const struct panel_product *product) {
    alignas(CACHE_LINE) float sums[BLOCK_COUNT * SUM_STRIDE];
    TILES_CONFIGURE(&shapes);
    for (int64_t first = 0; first < product->count; first += BLOCK_COUNT) {
        const int64_t count = min64(product->count - first, BLOCK_COUNT);
        for (int64_t done = 0; done < count; done += MAX_BROADCASTS) {
            UNROLLED for (int i = 0; i < PREFETCHERS; i++)
                prefetch_some(&product->prefetchers[i], INTO_L1);
        }
        for (int v = 0; v < vectors; v += BLOCK_VECTORS_WIDE) {
            const struct block block = {first, count, v,
                                        (int)min64(vectors - v, BLOCK_VECTORS_WIDE)};
            sum_block(product, block, sums);
            deliver_block(kind, product, block, sums);
        }
    }
    TILES_RELEASE();
}

static void amx_scores(int vectors, const struct panel_product *product) {
    multiply(QK, vectors, product);
}

static void amx_values(int vectors, const struct panel_product *product) {
    multiply(PV, vectors, product);
}

const struct qk_engine amx_qk = {
    .error.of_terms = BF16_ERROR,
    .row_lanes = key_lanes,
    .query_row_type = LOWTRI_BF16,
    .pack_queries = pack_rows,
    .pack_keys = pack_rows,
    .multiply = amx_scores,
};

const struct pv_engine amx_pv = {
    .lane_keys = 2,
    .row_lanes = value_lanes,
    .is_transposed = true,
    .pack_values = pack_values,
    .exponentiate = exponentiate,
    .multiply = amx_values,
};
