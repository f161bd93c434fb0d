/* Each micro-kernel in a loop of its own, on one tile or slice that stays in the core's caches. */
#include "bench/kernels/micro.h"

#include "bench/kernels/operands.h"
#include "dispatch/profile/crossovers.h"
#include "dispatch/profile/names.h"
#include "kernels/backward/engine.h"
#include "kernels/prefill/softmax.h"
#include "kernels/stream/softmax.h"
#include "measure/shapes/random.h"

#define TIMED while (keep_running(stopwatch))

enum { SOURCE_FLOATS = CACHE_KEYS * CACHE_WIDTH };

static struct panel_buffers buffers;

/* Uniform on [-1, 1), which is within every engine's limits. */
static const float *random_floats(void) {
    static alignas(CACHE_LINE) float floats[SOURCE_FLOATS];
    uint64_t state = 0;
    for (int i = 0; i < SOURCE_FLOATS; i++)
        floats[i] = (float)random_below(&state, 1 << 16) * 0x1p-15F - 1;
    return floats;
}

/* Its rows lie end to end. */
static struct cache *random_cache(lowtri_type type, int64_t width, int64_t count) {
    static struct cache cache;
    fill_cache(&cache, type, width, count, bytes_in(type, width), random_floats());
    return &cache;
}

/* Of multiplying `rows` rows by a cache, as it is stored. */
static struct work work_on(const struct cache *cache, int rows) {
    return (struct work){2.0 * rows * (double)(cache->count * cache->matrix.width),
                         (double)(cache->count * row_bytes(&cache->matrix))};
}

static const struct engine *engine_in(const struct micro *micro) {
    return &micro->kernels->prefill_engines[micro->engine];
}

/* ---- Packing and scanning ---- */

static struct work time_packing(packer *pack, int64_t lanes, int64_t count,
                                const struct micro *micro, struct stopwatch *stopwatch) {
    const struct cache *cache = random_cache(micro->type, micro->width, count);
    const struct packing packing = start_packing(&buffers, cache, lanes);
    TIMED pack(&packing);
    return work_on(cache, 0);
}

static struct work pack_q(const struct micro *micro, struct stopwatch *stopwatch) {
    const struct qk_engine *qk = engine_in(micro)->qk;
    return time_packing(qk->pack_queries, qk->row_lanes(micro->width), LANES, micro, stopwatch);
}

static struct work pack_k(const struct micro *micro, struct stopwatch *stopwatch) {
    const struct qk_engine *qk = engine_in(micro)->qk;
    return time_packing(qk->pack_keys, qk->row_lanes(micro->width), CACHE_KEYS, micro, stopwatch);
}

static struct work pack_v(const struct micro *micro, struct stopwatch *stopwatch) {
    const struct pv_engine *pv = engine_in(micro)->pv;
    return time_packing(pv->pack_values, pv->row_lanes(micro->width), CACHE_KEYS, micro, stopwatch);
}

static struct work narrow(const struct micro *micro, struct stopwatch *stopwatch) {
    const int64_t width = micro->width;
    struct cache *cache = random_cache(micro->type, width, LANES);
    const float *floats = random_floats();
    TIMED fill_cache(cache, micro->type, width, LANES, bytes_in(micro->type, width), floats);
    return work_on(cache, 0);
}

static struct work mask_scan(const struct micro *micro, struct stopwatch *stopwatch) {
    enum { ENTRIES = CACHE_KEYS * MASK_WORD_KEYS };
    const lowtri_type type = micro->type;
    const struct dense_mask mask = {.entries = {.type = type, .element_stride = unit_bytes(type)},
                                    .hidden_at_most = -0.5F};
    const char *entries =
        random_cache(type == LOWTRI_BOOL ? LOWTRI_F32 : type, MASK_WORD_KEYS, CACHE_KEYS)->memory;
    uint8_t summary[CACHE_KEYS - WHOLE_ROW] = {0};
    TIMED micro->kernels->scan_mask(&mask, entries, (struct range){0, ENTRIES}, ENTRIES,
                                    summary - WHOLE_ROW);
    return (struct work){.bytes = (double)bytes_in(type, ENTRIES)};
}

/* ---- Prefill and the backward pass: a whole panel against a tile ---- */

/* Once it is packed, a tile's format makes no difference. Every engine takes this one. */
static struct packing packed_tile(packer *pack, int64_t lanes, int64_t width) {
    const struct packing packing =
        start_packing(&buffers, random_cache(LOWTRI_Q8_0, width, CACHE_KEYS), lanes);
    pack(&packing);
    return packing;
}

static struct work time_product(panel_multiply *multiply, struct panel_product product,
                                int64_t packed_lanes, struct stopwatch *stopwatch) {
    TIMED multiply(PANEL_VECTORS, &product);
    return (struct work){2.0 * PANEL_ROWS * (double)(product.count * product.depth),
                         (double)packed_lanes * sizeof(float)};
}

static struct work prefill_qk(const struct micro *micro, struct stopwatch *stopwatch) {
    const struct qk_engine *qk = engine_in(micro)->qk;
    const int64_t width = micro->width, lanes = qk->row_lanes(width);
    const struct packing keys = packed_tile(qk->pack_keys, lanes, width);
    const float *queries = random_floats();
    for (int row = 0; row < PANEL_ROWS; row += LANES)
        fill_queries(&buffers, qk, row, queries + row * source_stride(width), width);
    return time_product(qk->multiply, product_of(&buffers, QK, &keys), CACHE_KEYS * lanes,
                        stopwatch);
}

/* An integer PV overwrites its weights. Later iterations find others, and take as long. */
static struct work prefill_pv(const struct micro *micro, struct stopwatch *stopwatch) {
    const struct pv_engine *pv = engine_in(micro)->pv;
    const int64_t lanes = pv->row_lanes(micro->width);
    const struct packing values = packed_tile(pv->pack_values, lanes, micro->width);
    const float *scores = random_floats();
    for (int row = 0; row < PANEL_ROWS; row += LANES)
        fill_weights(&buffers, pv, row, scores + row * CACHE_KEYS, CACHE_KEYS);
    return time_product(pv->multiply, product_of(&buffers, PV, &values),
                        CACHE_KEYS / pv->lane_keys * lanes, stopwatch);
}

/* Both softmaxes work in place, and take as long on weights as on scores. */
static struct work prefill_softmax(const struct micro *micro, struct stopwatch *stopwatch) {
    static const struct tile tile = {.keys = {0, CACHE_KEYS}};
    const size_t bytes = sizeof(float[CACHE_KEYS][PANEL_ROWS]);
    struct panel panel = {0};
    memcpy(buffers.panel, random_floats(), bytes);
    for (int row = 0; row < PANEL_ROWS; row++) panel.maxima[row] = 1;
    TIMED for (int row = 0; row < PANEL_ROWS; row += LANES) {
        softmax_lanes(engine_in(micro)->pv, &panel, row, &tile, buffers.panel + row,
                      panel.maxima + row);
    }
    return (struct work){.bytes = (double)bytes};
}

static struct work backward_dq(const struct micro *micro, struct stopwatch *stopwatch) {
    const struct backward_engine *engine = engine_in(micro)->backward;
    const int64_t lanes = engine->pv->row_lanes(micro->width);
    const struct packing keys = packed_tile(engine->pack_addends, lanes, micro->width);
    memcpy(buffers.panel, random_floats(), sizeof(float[CACHE_KEYS][PANEL_ROWS]));
    return time_product(engine->add_keys, product_of(&buffers, PV, &keys),
                        CACHE_KEYS / engine->pv->lane_keys * lanes, stopwatch);
}

/* dK and dV are the same product, of a band. */
static struct work backward_dkv(const struct micro *micro, struct stopwatch *stopwatch) {
    static alignas(CACHE_LINE) float addends[BAND_PANELS][CACHE_WIDTH * PANEL_ROWS];
    static alignas(CACHE_LINE) float spare[SPARE_PAIRS];
    const struct backward_engine *engine = engine_in(micro)->backward;
    const int64_t width = micro->width;
    const float *floats = random_floats();
    memset(&buffers, 0, sizeof buffers);
    struct panel_operand operands[BAND_PANELS] = {0};
    struct band_product product = {
        .sums = buffers.packed,
        .stride = padded_stride(width),
        .width = width,
        .keys = {0, BACKWARD_KEY_TILE},
        .ahead = buffers.prefetchers,
        .panel_count = BAND_PANELS,
    };
    for (int i = 0; i < BAND_PANELS; i++) {
        operands[i].addends = addends[i];
        for (int row = 0; row < PANEL_ROWS; row += LANES) {
            memcpy(buffers.staging, floats, sizeof buffers.staging);
            engine->pack_vector(&operands[i], row, buffers.staging, width);
        }
        product.panels[i] = (struct band_share){floats + i * TILE_FLOATS, &operands[i], PANEL_ROWS};
    }
    TIMED engine->add_band(&product, spare);
    const double elements = (double)(BAND_ROWS * width);
    return (struct work){2 * elements * BACKWARD_KEY_TILE,
                         elements * sizeof(float) / engine->pv->lane_keys};
}

/* ---- The stream: some rows against a slice ---- */

static int64_t keys_in_slice(const struct micro *micro) {
    enum { SLICE_BYTES = 16 << 10 };
    int64_t keys = min64(MAX_SLICE_KEYS, CACHE_KEYS);
    while (!micro->stream->uses_panel && keys * bytes_in(micro->type, micro->width) > SLICE_BYTES)
        keys /= 2;
    return keys;
}

static struct work time_slice(enum product_kind kind, const struct micro *micro,
                              struct stopwatch *stopwatch) {
    const struct decode_engine *engine = micro->stream;
    const int64_t width = micro->width, keys = keys_in_slice(micro);
    const struct cache *cache = random_cache(micro->type, width, keys);
    const float *floats = random_floats();

    static alignas(CACHE_LINE) float vectors[SOURCE_FLOATS], scores[MAX_SET_ROWS * DECODE_KEY_TILE];
    struct lookahead ahead = no_lookahead();
    const struct row_product product = {
        .cache = {micro->type, width, keys, cache->rows},
        .register_rows = value_of(micro->variants, VARIANT_REGISTER_ROWS),
        .ahead = &ahead,
        .row_count = micro->rows,
        .vectors = vectors,
        .stride = source_stride(width),
        .scores = scores,
        .panel = buffers.panel,
    };
    memset(vectors, 0, sizeof vectors);
    if (kind == QK) place_queries(engine, vectors, floats, micro->rows, width, product.stride);
    for (int i = 0; i < micro->rows * DECODE_KEY_TILE; i++) scores[i] = floats[i] * floats[i];
    TIMED(kind == QK ? engine->scores : engine->values)(&product);
    return work_on(cache, micro->rows);
}

static struct work stream_qk(const struct micro *micro, struct stopwatch *stopwatch) {
    return time_slice(QK, micro, stopwatch);
}

static struct work stream_pv(const struct micro *micro, struct stopwatch *stopwatch) {
    return time_slice(PV, micro, stopwatch);
}

static struct work stream_softmax(const struct micro *micro, struct stopwatch *stopwatch) {
    static struct tile tile = {.keys = {0, DECODE_KEY_TILE}};
    const size_t bytes = (size_t)micro->rows * DECODE_KEY_TILE * sizeof(float);
    const struct job job = {.cache = &(struct cache_view){.v.width = LANES},
                            .score = &(struct score_view){0}};
    const struct decode state = {.job = &job, .tile = &tile};
    const struct decode_head head = {
        .job = job,
        .set = &(struct row_set){.count = micro->rows},
        .scores = buffers.packed,
        .lane_sums = buffers.panel,
        .rescale = buffers.spare,
        .states = (struct softmax_state *)buffers.results,
    };
    memset(&buffers, 0, sizeof buffers);
    memcpy(head.scores, random_floats(), bytes);
    TIMED softmax_rows(&state, &head);
    return (struct work){.bytes = (double)bytes};
}

/* ---- The list ---- */

struct listing {
    void (*add)(const struct micro *micro);
    struct micro micro; /* its tier and engine */
};

typedef struct work timed_kernel(const struct micro *micro, struct stopwatch *stopwatch);

/* Once for each of a set of types, or just once if that is empty. */
static void add_family(struct listing list, const char *family, timed_kernel *run, int sizes,
                       int types) {
    list.micro.family = family;
    list.micro.run = run;
    list.micro.sizes = sizes;
    list.micro.has_type = types != 0;
    if (!types) list.add(&list.micro);
    for (; types; types &= types - 1) {
        list.micro.type = (lowtri_type)__builtin_ctz((unsigned)types);
        list.add(&list.micro);
    }
}

/* The formats of K that an algorithm takes in an engine. */
static int key_types(const struct kernel_set *kernels, enum algorithm_id algorithm,
                     enum engine_id engine) {
    if (engine == ENGINE_F32) return CACHE_TYPES;
    struct problem problem = {.width = 128, .value_width = 128, .group = 1, .queries = 1024};
    int types = 0;
    for (int type = 0; type < TYPE_COUNT; type++) {
        problem.key_type = (lowtri_type)type;
        if (lowtri_engine_offer(kernels, 0, kernels->algorithms[algorithm], engine, &problem) !=
            NOT_OFFERED)
            types |= 1 << type;
    }
    return types & CACHE_TYPES;
}

/* What an engine borrows from an earlier one is listed under that one. */
static void add_prefill_engine(struct listing list, enum engine_id id) {
    const struct kernel_set *kernels = list.micro.kernels;
    const struct engine *engine = &kernels->prefill_engines[id];
    bool owns_pv = true, owns_backward = engine->backward != NULL;
    for (const struct engine *other = kernels->prefill_engines; other < engine; other++) {
        owns_pv &= other->pv != engine->pv;
        owns_backward &= other->backward != engine->backward;
    }
    list.micro.engine = id;
    list.micro.engine_name = lowtri_engine_names[id];
    add_family(list, "pack_q", pack_q, BY_WIDTH, FLOAT_TYPES);
    add_family(list, "pack_k", pack_k, BY_WIDTH, key_types(kernels, ALGORITHM_PREFILL, id));
    add_family(list, "prefill_qk", prefill_qk, BY_WIDTH, 0);
    if (owns_pv) {
        add_family(list, "pack_v", pack_v, BY_WIDTH, CACHE_TYPES);
        add_family(list, "prefill_softmax", prefill_softmax, 0, 0);
        add_family(list, "prefill_pv", prefill_pv, BY_WIDTH, 0);
    }
    if (owns_backward) {
        add_family(list, "backward_dq", backward_dq, BY_WIDTH, 0);
        add_family(list, "backward_dkv", backward_dkv, BY_WIDTH, 0);
    }
}

static void add_stream_engine(struct listing list, const struct decode_engine *engine) {
    if (!engine) return;
    const int types = key_types(list.micro.kernels, ALGORITHM_DECODE, engine->id);
    list.micro.engine = engine->id;
    list.micro.engine_name = engine->name;
    list.micro.stream = engine;
    const int sizes = BY_WIDTH | BY_ROWS | (engine->uses_panel ? 0 : BY_REGISTER_TILE);
    add_family(list, "stream_qk", stream_qk, sizes, types);
    add_family(list, "stream_pv", stream_pv, sizes, types);
}

micro_lister list_micros PER_TIER(list_micros);

void list_micros(const struct kernel_set *kernels, void (*add)(const struct micro *micro)) {
    const struct listing list = {add, {.kernels = kernels}};
    for (enum engine_id id = 0; id < ENGINE_COUNT; id++)
        if (prefills_in(kernels, id)) add_prefill_engine(list, id);
    for (int id = 0; id < STREAM_ENGINE_COUNT; id++)
        add_stream_engine(list, kernels->stream_engines[id]);
    add_family(list, "stream_softmax", stream_softmax, BY_ROWS, 0);
    add_family(list, "narrow", narrow, BY_WIDTH, CACHE_TYPES);
    add_family(list, "mask_scan", mask_scan, 0, FLOAT_TYPES | BOOL_TYPE);
}
