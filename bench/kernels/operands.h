/* Operands for a tier's micro-kernels, laid out as their drivers would. The benchmarks and checkasm
 * share these, and compile them for each tier. */
#ifndef LOWTRI_BENCH_KERNELS_OPERANDS_H
#define LOWTRI_BENCH_KERNELS_OPERANDS_H

#include <string.h>

#include "kernels/formats/convert.h"
#include "kernels/prefill/engine.h"
#include "kernels/stream/decode.h"

enum { CACHE_KEYS = 64, CACHE_WIDTH = 576 }; /* at most */

/* Between the rows of floats that operands are made from. */
static inline int64_t source_stride(int64_t width) {
    return round_up(width, MAX_LANES);
}

/* Rows of Q, K or V, and where each is. */
struct cache {
    alignas(CACHE_LINE) char memory[CACHE_KEYS * CACHE_WIDTH * sizeof(float)];
    struct matrix matrix;
    int64_t count;
    const char *rows[CACHE_KEYS];
};

static inline void fill_cache(struct cache *cache, lowtri_type type, int64_t width, int64_t count,
                              int64_t token_stride, const float *floats) {
    cache->matrix = (struct matrix){{.type = type, .element_stride = unit_bytes(type)}, width};
    cache->count = count;
    for (int64_t key = 0; key < count; key++) {
        char *row = cache->memory + key * token_stride;
        narrow_row(row, &cache->matrix.tensor, floats + key * source_stride(width), width);
        cache->rows[key] = row;
    }
}

/* ---- The stream ---- */

/* Both sets of rows are `stride` apart, unless the engine interleaves them. */
static inline void place_queries(const struct decode_engine *engine, float *placed,
                                 const float *queries, int rows, int64_t width, int64_t stride) {
    for (int row = 0; row < rows; row++, queries += stride) {
        if (!engine->uses_panel)
            interleave_query(placed, row, rows, queries, 1, width);
        else if (engine->pack_query)
            engine->pack_query(placed + row * stride, queries, width);
        else
            memcpy(placed + row * stride, queries, (size_t)width * sizeof(float));
    }
}

/* ---- Prefill ---- */

enum { PACKED_LANES = CACHE_WIDTH + 3 * MAX_LANES }; /* a row, an engine's scales, and padding */

struct panel_buffers {
    alignas(CACHE_LINE) float packed[CACHE_KEYS * PACKED_LANES];
    float staging[(LANES + 1) * PACKED_LANES], queries[LANES * PACKED_LANES];
    float panel[PACKED_LANES * PANEL_ROWS], results[CACHE_WIDTH * PANEL_ROWS];
    float maxima[PANEL_ROWS], rescale[PANEL_ROWS], spare[CACHE_KEYS * PANEL_ROWS];
    struct prefetcher prefetchers[PREFETCHERS];
};

/* Clears the buffers, to take the cache in packed rows of `lanes`. */
static inline struct packing start_packing(struct panel_buffers *buffers, const struct cache *cache,
                                           int64_t lanes) {
    memset(buffers, 0, sizeof *buffers);
    return (struct packing){buffers->packed, padded_stride(lanes), &cache->matrix,
                            cache->rows,     cache->count,         buffers->staging};
}

/* Of the buffers' panel and what was packed. */
static inline struct panel_product product_of(struct panel_buffers *buffers, enum product_kind kind,
                                              const struct packing *packing) {
    const int64_t width = packing->matrix->width;
    return (struct panel_product){
        .panel = buffers->panel,
        .packed = packing->packed,
        .stride = packing->stride,
        .count = round_up(kind == QK ? packing->count : width, PANEL_GRAIN),
        .depth = kind == QK ? width : packing->count,
        .results = buffers->results,
        .rescale = buffers->rescale,
        .spare = buffers->spare,
        .scale = 1,
        .maxima = buffers->maxima,
        .prefetchers = buffers->prefetchers,
    };
}

/* These two fill one vector of the panel's rows, from `first_row` on. */
static inline void fill_queries(struct panel_buffers *buffers, const struct qk_engine *engine,
                                int first_row, const float *queries, int64_t width) {
    const struct matrix q = {{.element_stride = sizeof(float)}, width};
    const int64_t steps = engine->row_lanes(width), stride = padded_stride(steps);
    float *lanes = buffers->panel + first_row;
    const char *rows[LANES];
    for (int i = 0; i < LANES; i++) rows[i] = (const char *)(queries + i * source_stride(width));
    engine->pack_queries(
        &(struct packing){buffers->queries, stride, &q, rows, LANES, buffers->staging});
    for (int64_t i = 0; i < stride * LANES; i++)
        lanes[i % stride * PANEL_ROWS + i / stride] = buffers->queries[i];
    if (engine->arrange_queries) engine->arrange_queries(lanes, steps);
}

/* A row's scores are `keys` long, and none is over 4. */
static inline void fill_weights(struct panel_buffers *buffers, const struct pv_engine *engine,
                                int first_row, const float *scores, int64_t keys) {
    float *lanes = buffers->panel + first_row;
    for (int64_t i = 0; i < keys * LANES; i++) lanes[i % keys * PANEL_ROWS + i / keys] = scores[i];
    engine->exponentiate(lanes, keys, vec_splat(4));
}

#endif
