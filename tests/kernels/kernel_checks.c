/* Every micro-kernel of a tier: conversions, mask words, and the products of each algorithm. */
#include <math.h>

#include "bench/kernels/operands.h"
#include "kernels/backward/engine.h"
#include "kernels/masks/dense.h"
#include "kernels/stream/engines/panel.h"
#include "tests/kernels/checks.h"
#if HAS_INT8_DOT
#include "kernels/stream/engines/int8.h"
#endif

enum { QUERIES = 160, KEYS = 44, MOST_WIDTH = 128 };

/* Rows of single elements end within a vector. */
static int width_of(lowtri_type type) {
    return is_quantised(type) ? MOST_WIDTH : MOST_WIDTH - 5;
}

static const struct cache *cache_of(lowtri_type type, const float *floats) {
    static struct cache cache;
    fill_cache(&cache, type, width_of(type), KEYS, MOST_WIDTH * sizeof(float), floats);
    return &cache;
}

static void check_narrow(struct check_run *run) {
    const struct cache *cache = cache_of(run->type, run->a);
    for (int64_t i = 0; i < KEYS * row_bytes(&cache->matrix); i++)
        run->out[i] = (uint8_t)cache->rows[i % KEYS][i / KEYS];
}

static void check_widen(struct check_run *run) {
    const struct cache *cache = cache_of(run->type, run->a);
    widen_rows(run->out, MOST_WIDTH, &cache->matrix, cache->rows, KEYS);
}

static void check_mask_words(struct check_run *run) {
    const struct dense_mask mask = {
        .entries = {.type = run->type, .element_stride = unit_bytes(run->type)},
        .hidden_at_most = -1};
    const struct cache *cache = run->type == LOWTRI_BOOL ? NULL : cache_of(run->type, run->a);
    for (int row = 0; row < KEYS; row++) {
        const struct mask_word word =
            read_mask_word(&mask, -0.5F, cache ? cache->rows[row] : run->bytes, row,
                           row % 2 ? MASK_WORD_KEYS : row);
        for (int part = 0; part < 4; part++) {
            run->out[8 * row + part] = (uint16_t)(word.visible >> 16 * part);
            run->out[8 * row + 4 + part] = (uint16_t)(word.biased >> 16 * part);
        }
    }
}

/* ---- Decode and few rows: 1 to 8 rows, and so every height of register tile ---- */

enum {
    MOST_ROWS = 8,
    ALL_ROWS = MOST_ROWS * (MOST_ROWS + 1) / 2,
    PANEL_WIDTH = 3 * QUANT_BLOCK,
    RESULTS = ALL_ROWS * MOST_WIDTH,
};

/* The general loop with its tail, then two that are unrolled. Each takes other variants. */
static const int64_t decode_widths[MAX_VARIANT_VALUES] = {0, 64, 96};

/* It runs round the cache itself. */
static struct lookahead lookahead_of(struct variants variants, const struct cache *cache) {
    static struct byte_span span;
    const intptr_t first = (intptr_t)cache->memory;
    span = (struct byte_span){first, first + 4096, INT64_MAX / 2, &span};
    return (struct lookahead){.span = &span,
                              .at = first,
                              .apart = value_of(variants, VARIANT_PREFETCH_STREAMS) == 2 ? 4096 : 0,
                              .pace = 1 << PACE_BITS,
                              .level = value_of(variants, VARIANT_PREFETCH_LEVEL)};
}

/* `width` is zero for the cache's own, and the count of keys is then not whole vectors either. */
static void run_rows(struct check_run *run, void (*multiply)(const struct row_product *),
                     int64_t width, struct variants variants, float *vectors, float *scores) {
    static float panel[MOST_WIDTH * PANEL_ROWS];
    const struct cache *cache = cache_of(run->type, run->a);
    struct lookahead ahead = lookahead_of(variants, cache);
    for (int rows = 1, first = 0; rows <= MOST_ROWS; first += rows++) {
        multiply(&(struct row_product){
            .cache = {run->type, width ? width : cache->matrix.width, width ? 32 : KEYS,
                      cache->rows},
            .panel = panel,
            .row_count = rows,
            .register_rows = value_of(variants, VARIANT_REGISTER_ROWS),
            .ahead = &ahead,
            .vectors = vectors + first * MOST_WIDTH,
            .stride = MOST_WIDTH,
            .scores = scores + first * DECODE_KEY_TILE,
        });
    }
}

/* Pick `index` of every variant, as far as it has that many. */
static struct variants variants_at(int index) {
    struct variants variants;
    for (enum variant i = 0; i < VARIANT_COUNT; i++)
        variants.picks[i] = (uint8_t)(index % value_count(i));
    return variants;
}

/* Whole numbers that reach 127 in every block, which int8 holds exactly. */
static float *whole_queries(const struct check_run *run) {
    static float queries[CHECK_FLOATS];
    for (int i = 0; i < CHECK_FLOATS; i++)
        queries[i] = i % QUANT_BLOCK == 3 ? 127 : (float)((int8_t)run->bytes[i] | 1);
    return queries;
}

static float *weights_of(struct check_run *run) {
    for (int i = 0; i < CHECK_FLOATS; i++) run->b[i] = fabsf(run->b[i]);
    return run->b;
}

static float *placed(const struct decode_engine *engine, const float *queries, int64_t width) {
    static float sets[ALL_ROWS * MOST_WIDTH];
    for (int rows = 1, first = 0; rows <= MOST_ROWS; first += rows++)
        place_queries(engine, sets + first * MOST_WIDTH, queries + first * MOST_WIDTH, rows, width,
                      MOST_WIDTH);
    return sets;
}

static void check_decode_qk(struct check_run *run) {
    for (int i = 0; i < MAX_VARIANT_VALUES; i++) {
        const int64_t width = decode_widths[i];
        float *queries =
            placed(&decode_stream, whole_queries(run), width ? width : width_of(run->type));
        run_rows(run, row_scores, width, variants_at(i), queries, run->out + i * RESULTS);
    }
}

static void check_decode_pv(struct check_run *run) {
    for (int i = 0; i < MAX_VARIANT_VALUES; i++)
        run_rows(run, row_values, decode_widths[i], variants_at(i), run->out + i * RESULTS,
                 weights_of(run));
}

static void check_few_rows_qk(struct check_run *run) {
    run_rows(run, panel_scores, PANEL_WIDTH, variants_at(0), whole_queries(run), run->out);
}

static void check_few_rows_pv(struct check_run *run) {
    run_rows(run, panel_values, PANEL_WIDTH, variants_at(1), run->out, weights_of(run));
}

/* Reproducible steps have the very bits of few rows. Any that differ become NaN. */
static void run_ordered(struct check_run *run, enum product_kind kind) {
    static float theirs[RESULTS], operand[CHECK_FLOATS];
    memset(theirs, 0, sizeof theirs);
    for (int i = 0; i < CHECK_FLOATS; i++) operand[i] = fabsf(run->b[i]) / 3; /* so sums round */
    if (kind == QK) {
        run_rows(run, ordered_stream.scores, PANEL_WIDTH, variants_at(0), operand, run->out);
        run_rows(run, panel_scores, PANEL_WIDTH, variants_at(0), operand, theirs);
    } else {
        run_rows(run, ordered_stream.values, PANEL_WIDTH, variants_at(1), run->out, operand);
        run_rows(run, panel_values, PANEL_WIDTH, variants_at(1), theirs, operand);
    }
    for (int i = 0; i < RESULTS; i++)
        if (run->out[i] != theirs[i]) run->out[i] = NAN;
}

static void check_ordered_qk(struct check_run *run) {
    run_ordered(run, QK);
}

static void check_ordered_pv(struct check_run *run) {
    run_ordered(run, PV);
}

#if HAS_INT8_DOT
static void check_int8_qk(struct check_run *run) {
    float *queries = whole_queries(run);
    /* Scaled down, or their scores would be too large to be trusted to 16 bits. */
    for (int i = 0; i < ALL_ROWS * MOST_WIDTH; i++) queries[i] /= 128;
    queries = placed(&int8_stream, queries, PANEL_WIDTH);
    run_rows(run, int8_row_scores, PANEL_WIDTH, variants_at(0), queries, run->out);
    for (int i = 0; i < ALL_ROWS * DECODE_KEY_TILE; i++) run->out[i] *= 128;
}

static void int8_values(const struct row_product *product) {
    int8_row_values(product);
}

static void check_int8_pv(struct check_run *run) {
    run_rows(run, int8_values, PANEL_WIDTH, variants_at(1), run->out, weights_of(run));
}
#endif

/* ---- Prefill: panels of every number of vectors ---- */

static struct panel_buffers buffers;

static void take_results(struct check_run *run, int first, int rows, int64_t columns) {
    for (int row = 0; row < min64(rows, QUERIES - first); row++) {
        for (int i = 0; i < columns; i++)
            run->out[(first + row) * MOST_WIDTH + i] = buffers.results[i * PANEL_ROWS + row];
    }
}

/* One of the engines is NULL. */
static void run_panels(struct check_run *run, const struct qk_engine *qk,
                       const struct pv_engine *pv) {
    const struct cache *cache = cache_of(run->type, run->a);
    const int64_t width = cache->matrix.width, columns = qk ? KEYS : width;
    const struct packing packing =
        start_packing(&buffers, cache, (qk ? qk->row_lanes : pv->row_lanes)(width));
    (qk ? qk->pack_keys : pv->pack_values)(&packing);
    const struct panel_product product = product_of(&buffers, qk ? QK : PV, &packing);
    const float *queries = whole_queries(run);
    for (int first = 0, vectors = 0; first < QUERIES; first += vectors * LANES) {
        vectors = vectors % PANEL_VECTORS + 1;
        const int rows = vectors * LANES;
        for (int row = 0; row < rows; row += LANES) {
            if (qk)
                fill_queries(&buffers, qk, row, queries + (first + row) * MOST_WIDTH, width);
            else
                fill_weights(&buffers, pv, row, run->b + (first + row) * KEYS, KEYS);
        }
        (qk ? qk->multiply : pv->multiply)(vectors, &product);
        take_results(run, first, rows, columns);
    }
}

#define ENGINE_CHECKS(name)                                \
    static void check_##name##_qk(struct check_run *run) { \
        run_panels(run, &name##_qk, NULL);                 \
    }                                                      \
    static void check_##name##_pv(struct check_run *run) { \
        run_panels(run, NULL, &name##_pv);                 \
    }

ENGINE_CHECKS(f32)
#if HAS_INT16_DOT
ENGINE_CHECKS(int16)
#endif
#if HAS_BF16_DOT
ENGINE_CHECKS(bf16)
#endif
#if HAS_QUICK_INT8_DOT
static void check_prefill_int8_qk(struct check_run *run) {
    run_panels(run, &int8_qk, NULL);
}
#endif

/* ---- The backward pass, whose weights have either sign ---- */

static void place_weights(float *panel, const float *weights, int rows) {
    for (int i = 0; i < rows * KEYS; i++) panel[i % KEYS * PANEL_ROWS + i / KEYS] = weights[i] / 3;
}

static void run_query_sums(struct check_run *run, const struct backward_engine *engine) {
    const struct cache *cache = cache_of(run->type, run->a);
    const int64_t width = cache->matrix.width;
    const struct packing packing = start_packing(&buffers, cache, engine->pv->row_lanes(width));
    engine->pack_addends(&packing);
    const struct panel_product product = product_of(&buffers, PV, &packing);
    for (int first = 0, vectors = 0; first < QUERIES; first += vectors * LANES) {
        vectors = vectors % PANEL_VECTORS + 1;
        place_weights(buffers.panel, run->b + first * KEYS, vectors * LANES);
        engine->add_keys(vectors, &product);
        take_results(run, first, vectors * LANES, width);
    }
}

/* One row in seven has an outlier, which integer addends take out and add apart. */
static void pack_rows(const struct backward_engine *engine, struct panel_operand *operand, int row,
                      const float *floats, int first, int64_t width) {
    memset(buffers.staging, 0, sizeof buffers.staging);
    for (int i = 0; i < LANES; i++) {
        float *staged = buffers.staging + i * padded_stride(width);
        memcpy(staged, floats + (first + i) * MOST_WIDTH, (size_t)width * sizeof(float));
        if ((first + i) % 7 == 0) staged[(first + i) % 3] = 40;
    }
    engine->pack_vector(operand, row, buffers.staging, width);
}

/* All rows add to the same sums, in bands whose panels have every number of vectors. */
static void run_key_sums(struct check_run *run, const struct backward_engine *engine) {
    static alignas(CACHE_LINE) float addends[BAND_PANELS][MOST_WIDTH * PANEL_ROWS];
    static alignas(CACHE_LINE) float weights[BAND_PANELS][TILE_FLOATS], spare[SPARE_PAIRS];
    static struct panel_operand operands[BAND_PANELS];
    memset(&buffers, 0, sizeof buffers);
    struct band_product band = {.sums = buffers.packed,
                                .stride = MOST_WIDTH,
                                .width = width_of(LOWTRI_F32),
                                .keys = {PANEL_GRAIN, KEYS},
                                .ahead = buffers.prefetchers};
    for (int first = 0, vectors = 0; first < QUERIES; first += vectors * LANES) {
        vectors = vectors % PANEL_VECTORS + 1;
        const int rows = (int)min64(vectors * LANES, QUERIES - first), slot = band.panel_count++;
        operands[slot].addends = addends[slot];
        for (int row = 0; row < rows; row += LANES)
            pack_rows(engine, &operands[slot], row, run->a, first + row, band.width);
        place_weights(weights[slot], run->b + first * KEYS, rows);
        band.panels[slot] = (struct band_share){weights[slot], &operands[slot], rows};
        if (band.panel_count < BAND_PANELS && first + rows < QUERIES) continue;
        engine->add_band(&band, spare);
        band.panel_count = 0;
    }
    memcpy(run->out, band.sums, sizeof(float[KEYS][MOST_WIDTH]));
}

#define BACKWARD_CHECKS(name)                               \
    static void check_##name##_dq(struct check_run *run) {  \
        run_query_sums(run, &name##_backward);              \
    }                                                       \
    static void check_##name##_dkv(struct check_run *run) { \
        run_key_sums(run, &name##_backward);                \
    }

BACKWARD_CHECKS(f32)
#if HAS_INT16_DOT
BACKWARD_CHECKS(int16)
#endif

#define SUMS 1e-6F                              /* sums of a hundred products, in another order */
#define WORDS 3e-4F                             /* operands rounded to 14 bits or so */
#define BF16_WEIGHTS 4e-3F                      /* rounded to eight bits */
#define TYPE_BIT(name, type, ...) | 1 << (type) /* NOLINT(bugprone-macro-parentheses) */
enum {
    INT8_TYPES = 0 FOR_EACH_INT8_FORMAT(TYPE_BIT, ),
    BF16_TYPE = 1 << LOWTRI_BF16,
};

const struct check kernel_checks[] PER_TIER(kernel_checks) = {
    {"narrow", check_narrow, .types = CACHE_TYPES},
    {"widen", check_widen, .types = CACHE_TYPES},
    {"mask words", check_mask_words, .types = FLOAT_TYPES | BOOL_TYPE},
    {"decode QK", check_decode_qk, SUMS, .types = CACHE_TYPES},
    {"decode PV", check_decode_pv, SUMS, .types = CACHE_TYPES},
    {"few rows QK", check_few_rows_qk, SUMS, .types = CACHE_TYPES},
    {"few rows PV", check_few_rows_pv, SUMS, .types = CACHE_TYPES},
    {"reproducible QK", check_ordered_qk, SUMS, .types = CACHE_TYPES},
    {"reproducible PV", check_ordered_pv, SUMS, .types = CACHE_TYPES},
#if HAS_INT8_DOT
    {"stream QK, int8", check_int8_qk, SUMS, INT8_TYPES, "few rows QK"},
    {"stream PV, int8", check_int8_pv, WORDS, INT8_TYPES, "few rows PV"},
#endif
    {"prefill QK", check_f32_qk, SUMS, .types = BF16_TYPE | INT8_TYPES},
    {"prefill PV", check_f32_pv, SUMS, .types = BF16_TYPE},
    {"backward dQ", check_f32_dq, SUMS, .types = FLOAT_TYPES},
    {"backward dK, dV", check_f32_dkv, .tolerance = SUMS},
#if HAS_INT16_DOT
    {"backward dQ, int16", check_int16_dq, WORDS, FLOAT_TYPES, "backward dQ"},
    {"backward dK, dV, int16", check_int16_dkv, WORDS, .model = "backward dK, dV"},
    {"prefill QK, int16", check_int16_qk, WORDS, BF16_TYPE, "prefill QK"},
    {"prefill PV, int16", check_int16_pv, WORDS, BF16_TYPE, "prefill PV"},
#endif
#if HAS_BF16_DOT
    {"prefill QK, bf16", check_bf16_qk, SUMS, BF16_TYPE, "prefill QK"},
    {"prefill PV, bf16", check_bf16_pv, BF16_WEIGHTS, BF16_TYPE, "prefill PV"},
#endif
#if HAS_QUICK_INT8_DOT
    {"prefill QK, int8", check_prefill_int8_qk, SUMS, INT8_TYPES, "prefill QK"},
#endif
    {0},
};
