/* Every micro-kernel of a tier: conversions, mask words, and the products of each algorithm. */
#include "kernels/decode/products.h"
#include "kernels/few_rows/products.h"
#include "kernels/formats/convert.h"
#include "kernels/masks/dense.h"
#include "kernels/prefill/engine.h"
#include "tests/kernels/checks.h"
#if HAS_INT8_DOT
#include "kernels/decode/int8_query.h"
#endif

enum { KEYS = 44, MOST_WIDTH = 128 };

/* Rows of K or V, and where each is. */
struct cache {
    struct matrix matrix;
    const char *rows[KEYS];
    alignas(CACHE_LINE) char memory[KEYS][MOST_WIDTH * sizeof(float)];
};

/* Rows of single elements end within a vector. */
static int width_of(lowtri_type type) {
    return is_quantised(type) ? MOST_WIDTH : MOST_WIDTH - 5;
}

static const struct cache *cache_of(lowtri_type type, const float *floats) {
    static struct cache cache;
    cache.matrix =
        (struct matrix){{.type = type, .element_stride = unit_bytes(type)}, width_of(type)};
    for (int key = 0; key < KEYS; key++) {
        narrow_row(cache.memory[key], &cache.matrix.tensor, floats + key * MOST_WIDTH,
                   cache.matrix.width);
        cache.rows[key] = cache.memory[key];
    }
    return &cache;
}

static void check_narrow(struct check_run *run) {
    const struct cache *cache = NULL;
    REPEATED cache = cache_of(run->type, run->a);
    for (int64_t i = 0; cache && i < KEYS * row_bytes(&cache->matrix); i++)
        run->out[i] = (uint8_t)cache->memory[i % KEYS][i / KEYS];
}

static void check_widen(struct check_run *run) {
    const struct cache *cache = cache_of(run->type, run->a);
    REPEATED widen_rows(run->out, MOST_WIDTH, &cache->matrix, cache->rows, KEYS);
}

static void check_mask_words(struct check_run *run) {
    const struct dense_mask mask = {
        .entries = {.type = run->type, .element_stride = unit_bytes(run->type)},
        .hidden_at_most = -0.5F};
    const struct cache *cache = run->type == LOWTRI_BOOL ? NULL : cache_of(run->type, run->a);
    REPEATED for (int row = 0; row < KEYS; row++) {
        const struct mask_word word = read_mask_word(&mask, cache ? cache->rows[row] : run->bytes,
                                                     row, row % 2 ? MASK_WORD_KEYS : row);
        for (int part = 0; part < 4; part++) {
            run->out[8 * row + part] = (uint16_t)(word.visible >> 16 * part);
            run->out[8 * row + 4 + part] = (uint16_t)(word.biased >> 16 * part);
        }
    }
}

/* ---- Decode and few rows: 1 to 8 rows, and so every height of register tile ---- */

enum { MOST_ROWS = 8, ALL_ROWS = MOST_ROWS * (MOST_ROWS + 1) / 2 };

static void run_rows(struct check_run *run, void (*multiply)(const struct row_product *),
                     float *vectors, float *scores) {
    static float panel[MOST_WIDTH * PANEL_ROWS];
    const struct cache *cache = cache_of(run->type, run->a);
    const struct slice all = {run->type, cache->matrix.width, KEYS, cache->rows};
    const struct slice whole_vectors = {run->type, 3 * (int64_t)QUANT_BLOCK, 32, cache->rows};
    REPEATED for (int rows = 1, first = 0; rows <= MOST_ROWS; first += rows++) {
        multiply(&(struct row_product){
            .cache = multiply == panel_scores || multiply == panel_values ? whole_vectors : all,
            .panel = panel,
            .row_count = rows,
            .vectors = vectors + first * MOST_WIDTH,
            .stride = MOST_WIDTH,
            .scores = scores + first * DECODE_KEY_TILE,
        });
    }
}

/* Whole numbers that reach 127 in every block, which int8 holds exactly. */
static float *whole_queries(const struct check_run *run) {
    static float queries[ALL_ROWS * MOST_WIDTH];
    for (int i = 0; i < ALL_ROWS * MOST_WIDTH; i++)
        queries[i] = i % QUANT_BLOCK == 3 ? 127 : (float)((int8_t)run->bytes[i] | 1);
    return queries;
}

static float *interleaved(lowtri_type type, const float *queries) {
    static float sets[ALL_ROWS * MOST_WIDTH];
    for (int rows = 1, first = 0; rows <= MOST_ROWS; first += rows++) {
        for (int row = 0; row < rows; row++)
            interleave_query(sets + first * MOST_WIDTH, row, rows,
                             queries + (first + row) * MOST_WIDTH, width_of(type));
    }
    return sets;
}

static void check_decode_qk(struct check_run *run) {
    run_rows(run, row_scores, interleaved(run->type, whole_queries(run)), run->out);
}

static void check_decode_pv(struct check_run *run) {
    run_rows(run, row_values, run->out, run->b);
}

static void check_few_rows_qk(struct check_run *run) {
    run_rows(run, panel_scores, whole_queries(run), run->out);
}

static void check_few_rows_pv(struct check_run *run) {
    run_rows(run, panel_values, run->out, run->b);
}

#if HAS_INT8_DOT
static void check_int8_qk(struct check_run *run) {
    float *queries = whole_queries(run);
    quantise_query(queries, (int64_t)ALL_ROWS * MOST_WIDTH);
    run_rows(run, int8_row_scores, interleaved(run->type, queries), run->out);
}
#endif

/* ---- Prefill: panels of every number of vectors ---- */

enum { QUERIES = 160 };
enum step { SCORES, WEIGHTS_AND_VALUES, GUARDED_VALUES };

struct panel_buffers {
    alignas(CACHE_LINE) float packed[KEYS * MOST_WIDTH];
    float panel[MOST_WIDTH * PANEL_ROWS], results[MOST_WIDTH * PANEL_ROWS];
    float maxima[PANEL_ROWS], rescale[PANEL_ROWS];
    struct tile tile;
};

static void fill_queries(const struct engine *engine, const struct matrix *k, const float *queries,
                         int rows, float *panel) {
    const struct matrix q = {{.element_stride = sizeof(float)}, k->width};
    for (int row = 0; row < rows; row++) {
        alignas(CACHE_LINE) float packed[MOST_WIDTH] = {0};
        const char *address = (const char *)(queries + row * MOST_WIDTH);
        engine->pack_rows(packed, 0, &q, &address, 1);
        for (int i = 0; i < MOST_WIDTH; i++) panel[i * PANEL_ROWS + row] = packed[i];
    }
}

static void fill_weights(const struct engine *engine, const float *scores, const char *bytes,
                         int rows, struct panel_buffers *buffers) {
    buffers->tile = (struct tile){.keys = {0, KEYS}, .mixed = true};
    for (int row = 0; row < rows; row++) {
        for (int key = 0; key < KEYS; key++)
            buffers->panel[key * PANEL_ROWS + row] = scores[row * MOST_WIDTH + key];
        memcpy(&buffers->tile.visible[0][row], bytes + 8 * row, 4);
        memcpy(&buffers->tile.visible[1][row], bytes + 8 * row + 4, 4);
    }
    for (int row = 0; row < rows; row += LANES)
        engine->exponentiate((struct range){0, KEYS}, buffers->panel + row, vec_splat(4));
}

static void run_panels(struct check_run *run, const struct engine *engine, enum step step) {
    static struct panel_buffers buffers;
    const struct cache *cache = cache_of(LOWTRI_BF16, run->a);
    const int64_t width = cache->matrix.width, columns = step == SCORES ? KEYS : width;
    memset(&buffers, 0, sizeof buffers);
    (step == SCORES ? engine->pack_rows : engine->pack_values)(buffers.packed, MOST_WIDTH,
                                                               &cache->matrix, cache->rows, KEYS);
    const struct panel_product product = {
        .panel = buffers.panel,
        .packed = buffers.packed,
        .stride = MOST_WIDTH,
        .count = round_up(columns, PANEL_GRAIN),
        .depth = step == SCORES ? round_up(packed_length(engine, width), PANEL_GRAIN)
                                : packed_length(engine, KEYS),
        .results = buffers.results,
        .rescale = buffers.rescale,
        .scale = 1,
        .maxima = buffers.maxima,
        .prefetchers = (struct prefetcher[PREFETCHERS]){{0}},
    };
    for (int first = 0, vectors = 0; first < QUERIES; first += vectors * LANES) {
        vectors = vectors % PANEL_VECTORS + 1;
        const int rows = vectors * LANES;
        const float *inputs = run->b + first * MOST_WIDTH;
        if (step == SCORES)
            fill_queries(engine, &cache->matrix, inputs, rows, buffers.panel);
        else
            fill_weights(engine, inputs, run->bytes + 8 * first, rows, &buffers);
        REPEATED {
            if (step == GUARDED_VALUES)
                engine->guarded_values(vectors, &product, &buffers.tile, 0);
            else
                (step == SCORES ? engine->scores : engine->values)(vectors, &product);
        }
        for (int row = 0; row < min64(rows, QUERIES - first); row++) {
            for (int i = 0; i < columns; i++)
                run->out[(first + row) * MOST_WIDTH + i] = buffers.results[i * PANEL_ROWS + row];
        }
    }
}

#define ENGINE_CHECKS(name)                                     \
    static void check_##name##_qk(struct check_run *run) {      \
        run_panels(run, &name##_engine, SCORES);                \
    }                                                           \
    static void check_##name##_pv(struct check_run *run) {      \
        run_panels(run, &name##_engine, WEIGHTS_AND_VALUES);    \
    }                                                           \
    static void check_##name##_guarded(struct check_run *run) { \
        run_panels(run, &name##_engine, GUARDED_VALUES);        \
    }

ENGINE_CHECKS(f32)
#if HAS_BF16_DOT
ENGINE_CHECKS(bf16)
#endif

#define SUMS 1e-6F                              /* sums of a hundred products, in another order */
#define BF16_WEIGHTS 4e-3F                      /* rounded to eight bits */
#define INT8_BIT(name, type, ...) | 1 << (type) /* NOLINT(bugprone-macro-parentheses) */

const struct check kernel_checks[] PER_TIER(kernel_checks) = {
    {"narrow", check_narrow, .types = CACHE_TYPES},
    {"widen", check_widen, .types = CACHE_TYPES},
    {"mask words", check_mask_words, .types = FLOAT_TYPES | BOOL_TYPE},
    {"decode QK", check_decode_qk, SUMS, .types = CACHE_TYPES},
    {"decode PV", check_decode_pv, SUMS, .types = CACHE_TYPES},
#if HAS_INT8_DOT
    {"decode QK, int8", check_int8_qk, SUMS, 0 FOR_EACH_INT8_FORMAT(INT8_BIT, ), "decode QK"},
#endif
    {"few rows QK", check_few_rows_qk, SUMS, .types = CACHE_TYPES},
    {"few rows PV", check_few_rows_pv, SUMS, .types = CACHE_TYPES},
    {"prefill QK", check_f32_qk, .tolerance = SUMS},
    {"prefill PV", check_f32_pv, .tolerance = SUMS},
    {"guarded PV", check_f32_guarded, .tolerance = SUMS},
#if HAS_BF16_DOT
    {"prefill QK, bf16", check_bf16_qk, SUMS, .model = "prefill QK"},
    {"prefill PV, bf16", check_bf16_pv, BF16_WEIGHTS, .model = "prefill PV"},
    {"guarded PV, bf16", check_bf16_guarded, BF16_WEIGHTS, .model = "guarded PV"},
#endif
    {0},
};
