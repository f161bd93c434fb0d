/* Compares the bytes that lowtri_cache_append writes with those of ggml's reference, on each ISA.
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ggml.h"
#include "lowtri.h"

enum { BLOCK = 32, BLOCKS = 20000 };

static const struct {
    enum ggml_type theirs;
    lowtri_type ours;
} types[] = {
    {GGML_TYPE_Q8_0, LOWTRI_Q8_0},   {GGML_TYPE_Q4_0, LOWTRI_Q4_0},
    {GGML_TYPE_Q4_1, LOWTRI_Q4_1},   {GGML_TYPE_Q5_0, LOWTRI_Q5_0},
    {GGML_TYPE_Q5_1, LOWTRI_Q5_1},   {GGML_TYPE_IQ4_NL, LOWTRI_IQ4_NL},
    {GGML_TYPE_F8_E4M3, LOWTRI_FP8},
};

static float values[BLOCKS][BLOCK];
static char ours[sizeof values], theirs[sizeof values];

/* Whole numbers make ties and zeros of both signs. No block is all zeros, since ggml then leaves
 * iq4_nl's codes unset. */
static void fill_values(void) {
    for (int block = 0; block < BLOCKS; block++) {
        const float size = ldexpf(1, (int)(lrand48() % 30) - 22);
        for (int i = 0; i < BLOCK; i++) {
            float x = (float)(drand48() * 254 - 127);
            if (block % 2) x = roundf(block % 3 ? x : x / 16);
            if (block % 5 == 0) x = x == 0 ? x : fabsf(x);
            values[block][i] = (block % 7 ? x : x + 200) * size;
        }
    }
}

static int count_differences(const char *isa, size_t index) {
    const lowtri_options options = {.size = sizeof options, .isa = isa};
    const lowtri_append call = {.size = sizeof call,
                                .batch = 1,
                                .kv_heads = 1,
                                .tokens = BLOCKS,
                                .keys = BLOCKS,
                                .width = BLOCK,
                                .k.data = values,
                                .k_cache = {.data = ours, .type = types[index].ours},
                                .cache_lens = (int32_t[]){BLOCKS}};
    lowtri_context *context = NULL;
    if (lowtri_context_create(&options, &context, NULL) ||
        lowtri_cache_append(context, &call, NULL))
        abort();
    lowtri_context_destroy(context);

    const enum ggml_type type = types[index].theirs;
    ggml_get_type_traits(type)->from_float_ref(values[0], theirs, BLOCKS * BLOCK);
    const size_t bytes = ggml_row_size(type, BLOCK);
    int differences = 0;
    for (size_t at = 0; at < BLOCKS * bytes; at += bytes)
        differences += memcmp(ours + at, theirs + at, bytes) != 0;
    printf("%s %s: %d of %d blocks differ\n", isa, ggml_type_name(type), differences, BLOCKS);
    return differences;
}

int main(void) {
    lowtri_context *context = NULL;
    lowtri_info info = {.size = sizeof info};
    if (lowtri_context_create(NULL, &context, NULL) || lowtri_context_info(context, &info, NULL))
        return 2;
    fill_values();
    int differences = 0;
    for (const char *const *isa = info.usable_isas; *isa; isa++)
        for (size_t i = 0; i < sizeof types / sizeof *types; i++)
            differences += count_differences(*isa, i);
    return differences != 0;
}
