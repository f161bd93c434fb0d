/* check_nodes BOUND [CASE]: runs FLASH_ATTN_EXT nodes as llama.cpp builds them, and compares each
 * with ggml's reference path on an f32 copy of the cache. Prints how many calls lowtri should have
 * served and handed back. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ggml-backend.h"

enum { WIDTH = 64, HEADS = 12, KV_HEADS = 3, CELLS = 1024, LISTED = 512, LIVE = 400, PROMPT = 320 };
enum rows { NO_ROWS, ONE_RUN, SCATTERED, SHARED_PROMPT };

static const struct node_case {
    const char *name;
    enum ggml_type type;
    int queries, streams;
    enum rows rows;
    int mask_heads, mask_streams, value_heads; /* by default 1, `streams` and KV_HEADS */
    int top_keys;                              /* what each query sees, and `n_kv_max` */
    float max_bias, softcap;
    bool sinks, handed_back;
} cases[] = {
    {"prefill", GGML_TYPE_F16, .queries = 70, .streams = 1},
    {"decode", GGML_TYPE_F16, .queries = 1, .streams = 1},
    {"streams", GGML_TYPE_BF16, .queries = 3, .streams = 2},
    {"q8_0", GGML_TYPE_Q8_0, .queries = 33, .streams = 1},
    {"q4_0", GGML_TYPE_Q4_0, .queries = 1, .streams = 2},
    {"q4_1", GGML_TYPE_Q4_1, .queries = 1, .streams = 1},
    {"q5_0", GGML_TYPE_Q5_0, .queries = 20, .streams = 1},
    {"q5_1", GGML_TYPE_Q5_1, .queries = 2, .streams = 2, .rows = SCATTERED},
    {"iq4_nl", GGML_TYPE_IQ4_NL, .queries = 5, .streams = 1},
    {"f8_e4m3", GGML_TYPE_F8_E4M3, .queries = 2, .streams = 1},
    {"scores", GGML_TYPE_F32, .queries = 5, .streams = 1, .max_bias = 8, .softcap = 3, .sinks = 1},
    {"one run", GGML_TYPE_F16, .queries = 1, .streams = 1, .rows = ONE_RUN},
    {"a run a stream", GGML_TYPE_F16, .queries = 20, .streams = 3, .rows = ONE_RUN},
    {"scattered", GGML_TYPE_Q8_0, .queries = 2, .streams = 2, .rows = SCATTERED},
    {"a mask a head", GGML_TYPE_F16, .queries = 2, .streams = 2, .mask_heads = HEADS},
    {"a mask for each of a group", GGML_TYPE_F16, .queries = 2, .streams = 1, .mask_heads = 4},
    {"a mask across groups", GGML_TYPE_F16, .queries = 3, .streams = 2, .mask_heads = 6,
     .max_bias = 8, .sinks = 1},
    {"a mask every 2 streams", GGML_TYPE_F16, .queries = 2, .streams = 4, .mask_streams = 2},
    {"repeats and rows", GGML_TYPE_F16, .queries = 1, .streams = 4, .rows = ONE_RUN,
     .mask_heads = 3, .mask_streams = 2},
    {"more heads in V", GGML_TYPE_F16, .queries = 2, .streams = 1, .value_heads = 2 * KV_HEADS},
    {"top keys", GGML_TYPE_F16, .queries = 1, .streams = 1, .top_keys = 32},
    {"top keys of a prompt", GGML_TYPE_Q8_0, .queries = 24, .streams = 2, .top_keys = 32},
    {"a shared prompt", GGML_TYPE_F16, .queries = 1, .streams = 4, .rows = SHARED_PROMPT},
    {"drafts on a shared prompt", GGML_TYPE_Q8_0, .queries = 3, .streams = 4, .rows = SHARED_PROMPT,
     .max_bias = 8, .softcap = 3, .sinks = 1},
    {"mxfp4", GGML_TYPE_MXFP4, .queries = 2, .streams = 1, .handed_back = true},
};

static const char *only_case;

static float uniform(void) {
    return (float)rand() / (float)RAND_MAX;
}

static int or_else(int value, int otherwise) {
    return value ? value : otherwise;
}

static struct ggml_tensor *random_tensor(struct ggml_context *graph, enum ggml_type type,
                                         int64_t width, int64_t heads, int64_t tokens,
                                         int64_t streams) {
    struct ggml_tensor *tensor = ggml_new_tensor_4d(graph, type, width, heads, tokens, streams);
    float *values = ggml_new_buffer(graph, ggml_nelements(tensor) * sizeof(float));
    for (int64_t i = 0; i < ggml_nelements(tensor); i++) values[i] = uniform() * 4 - 2;
    ggml_quantize_chunk(type, values, tensor->data, 0, ggml_nrows(tensor), width, NULL);
    return tensor;
}

static struct ggml_tensor *head_major(struct ggml_context *graph, struct ggml_tensor *tensor) {
    return ggml_permute(graph, tensor, 0, 2, 1, 3);
}

/* Causal over the live columns, with holes where other sequences' cells would be. */
static struct ggml_tensor *make_mask(struct ggml_context *graph, const struct node_case *test) {
    const int64_t columns = test->rows ? LISTED : CELLS;
    struct ggml_tensor *mask = ggml_new_tensor_4d(graph, GGML_TYPE_F16, columns, test->queries,
                                                  or_else(test->mask_heads, 1),
                                                  or_else(test->mask_streams, test->streams));
    for (int64_t i = 0; i < ggml_nelements(mask); i++) {
        int64_t distance = LIVE - test->queries + i / columns % test->queries - i % columns;
        float bias = test->max_bias > 0 ? (float)-distance : 0;
        bool hidden = distance < 0 || i % columns == 7 || uniform() < 0.1;
        if (test->top_keys) hidden = (i * 37 + i / columns * 211) % columns >= test->top_keys;
        ((ggml_fp16_t *)mask->data)[i] = ggml_fp32_to_fp16(hidden ? -INFINITY : bias);
    }
    return mask;
}

static struct ggml_tensor *make_rows(struct ggml_context *graph, const struct node_case *test) {
    struct ggml_tensor *rows = ggml_new_tensor_2d(graph, GGML_TYPE_I32, LISTED, test->streams);
    for (int32_t i = 0; i < LISTED * test->streams; i++) {
        int32_t column = i % LISTED, row = CELLS - LIVE - i / LISTED * 101 + column;
        if (test->rows == SCATTERED) row = column == 7 ? -1 : row * 37 % CELLS;
        if (test->rows == SHARED_PROMPT) /* then the streams take cells in turn */
            row =
                column < PROMPT ? column : PROMPT + (column - PROMPT) * test->streams + i / LISTED;
        ((int32_t *)rows->data)[i] = column < LIVE ? row : -1;
    }
    return rows;
}

/* Through the registry, which also finds a backend that is loaded at run time. */
static void compute(struct ggml_context *graph, struct ggml_tensor *node, int threads,
                    bool reference) {
    ggml_backend_t cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
    ggml_backend_reg_t functions = ggml_backend_dev_backend_reg(ggml_backend_get_device(cpu));
    void (*set_threads)(ggml_backend_t, int) =
        ggml_backend_reg_get_proc_address(functions, "ggml_backend_set_n_threads");
    void (*set_reference)(ggml_backend_t, bool) =
        ggml_backend_reg_get_proc_address(functions, "ggml_backend_cpu_set_use_ref");
    set_threads(cpu, threads);
    set_reference(cpu, reference);

    struct ggml_cgraph *nodes = ggml_new_graph(graph);
    ggml_build_forward_expand(nodes, node);
    if (ggml_backend_graph_compute(cpu, nodes) != GGML_STATUS_SUCCESS) abort();
    ggml_backend_free(cpu);
}

static double relative_error(const struct node_case *test, int threads) {
    struct ggml_context *graph = ggml_init((struct ggml_init_params){.mem_size = 64 << 20});
    const int caches = test->rows ? 1 : test->streams;
    struct ggml_tensor *q =
        random_tensor(graph, GGML_TYPE_F32, WIDTH, HEADS, test->queries, test->streams);
    struct ggml_tensor *k = random_tensor(graph, test->type, WIDTH, KV_HEADS, CELLS, caches);
    struct ggml_tensor *v = random_tensor(graph, test->type, WIDTH,
                                          or_else(test->value_heads, KV_HEADS), CELLS, caches);
    struct ggml_tensor *sinks = random_tensor(graph, GGML_TYPE_F32, HEADS, 1, 1, 1);
    struct ggml_tensor *mask = make_mask(graph, test);
    struct ggml_tensor *rows = test->rows ? make_rows(graph, test) : NULL;

    const float *results[2];
    for (int reference = 0; reference < 2; reference++) {
        if (reference) {
            k = ggml_cast(graph, k, GGML_TYPE_F32);
            v = ggml_cast(graph, v, GGML_TYPE_F32);
        }
        struct ggml_tensor *node = ggml_flash_attn_ext_rows(
            graph, head_major(graph, q), head_major(graph, k), head_major(graph, v), mask, rows,
            0.1f, test->max_bias, test->softcap);
        if (test->sinks) ggml_flash_attn_ext_add_sinks(node, sinks);
        ggml_flash_attn_ext_set_n_kv_max(node, test->top_keys);
        compute(graph, node, threads, reference);
        results[reference] = node->data;
    }

    double error = 0, size = 0;
    for (int64_t i = 0; i < ggml_nelements(q); i++) {
        error += pow(results[0][i] - results[1][i], 2);
        size += pow(results[1][i], 2);
    }
    ggml_free(graph);
    return sqrt(error / size);
}

/* ggml's own kernel rounds Q to the cache's type, so it gets a wider bound. */
int check_nodes(double bound) {
    const double ggml_bound = 2e-2;
    int failures = 0, calls[2] = {0};
    for (int threads = 1; threads <= 3; threads++) {
        for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
            if (only_case && strcmp(only_case, cases[i].name) != 0) continue;
            double error = relative_error(&cases[i], threads);
            calls[cases[i].handed_back]++;
            if (error <= (cases[i].handed_back ? ggml_bound : bound)) continue;
            printf("%s on %d threads: error %g\n", cases[i].name, threads, error);
            failures++;
        }
    }
    printf("served %d calls, handed %d back", calls[0], calls[1]);
    return failures;
}

int main(int count, char **arguments) {
    ggml_backend_load_all();
    if (count < 2) return 2;
    only_case = arguments[2];
    return check_nodes(strtod(arguments[1], NULL));
}
