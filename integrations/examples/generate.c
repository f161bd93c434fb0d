/* One attention layer of a runtime that has its own OpenMP threads: a prompt, then a decode loop,
 * over an f16 cache. */
#include <lowtri.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>

enum { HEADS = 8, KV_HEADS = 2, WIDTH = 64, PROMPT = 256, CAPACITY = PROMPT + 32 };

static float q[PROMPT][HEADS][WIDTH], out[PROMPT][HEADS][WIDTH];
static float k[PROMPT][KV_HEADS][WIDTH], v[PROMPT][KV_HEADS][WIDTH];
static uint16_t k_cache[KV_HEADS][CAPACITY][WIDTH], v_cache[KV_HEADS][CAPACITY][WIDTH];

static lowtri_error error;

static void check(lowtri_status status) {
    if (status == LOWTRI_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(EXIT_FAILURE);
}

static void parallel_for(void *host, int64_t count, lowtri_body *body, void *work) {
    (void)host;
#pragma omp parallel for
    for (int64_t i = 0; i < count; i++) body(work, i);
}

/* Stands in for the model's projections. Keys are all alike and a value is its token's position,
 * so the token at position p must come out as the mean of 0 to p. */
static void project(int first, int tokens) {
    for (int token = 0; token < tokens; token++) {
        for (int i = 0; i < WIDTH; i++) {
            for (int head = 0; head < HEADS; head++) q[token][head][i] = sinf((float)(head + i));
            for (int head = 0; head < KV_HEADS; head++) {
                k[token][head][i] = cosf((float)i);
                v[token][head][i] = (float)(first + token);
            }
        }
    }
}

/* `filled` counts the new tokens too. */
static void attend(lowtri_context *context, int tokens, int32_t filled) {
    const lowtri_append append = {
        .size = sizeof append,
        .batch = 1,
        .kv_heads = KV_HEADS,
        .tokens = tokens,
        .keys = CAPACITY,
        .width = WIDTH,
        .k = {.data = k, .layout = LOWTRI_TOKEN_MAJOR},
        .v = {.data = v, .layout = LOWTRI_TOKEN_MAJOR},
        .k_cache = {.data = k_cache, .type = LOWTRI_F16},
        .v_cache = {.data = v_cache, .type = LOWTRI_F16},
        .cache_lens = &filled,
    };
    check(lowtri_cache_append(context, &append, &error));

    const lowtri_attention call = {
        .size = sizeof call,
        .batch = 1,
        .heads = HEADS,
        .kv_heads = KV_HEADS,
        .queries = tokens,
        .keys = CAPACITY,
        .width = WIDTH,
        .q = {.data = q, .layout = LOWTRI_TOKEN_MAJOR},
        .k = append.k_cache,
        .v = append.v_cache,
        .out = {.data = out, .layout = LOWTRI_TOKEN_MAJOR},
        .causal = 1,
        .cache_lens = &filled,
    };
    const lowtri_runner runner = {
        .size = sizeof runner, .parallel_for = parallel_for, .threads = omp_get_max_threads()};
    check(lowtri_attend_on(context, &call, &runner, &error));
}

int main(void) {
    lowtri_context *context = NULL;
    check(lowtri_context_create(NULL, &context, &error));

    int wrong = 0;
    for (int filled = 0, tokens = PROMPT; filled < CAPACITY; filled += tokens, tokens = 1) {
        project(filled, tokens);
        attend(context, tokens, filled + tokens);
        for (int token = 0; token < tokens; token++)
            wrong += !(fabsf(out[token][HEADS - 1][0] - (float)(filled + token) / 2) < 1e-2f);
    }
    printf("%d prompt and %d generated tokens on %d threads, %d wrong\n", PROMPT, CAPACITY - PROMPT,
           omp_get_max_threads(), wrong);
    lowtri_context_destroy(context);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
