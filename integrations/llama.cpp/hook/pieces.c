#include "pieces.h"

static int64_t common_divisor(int64_t a, int64_t b) {
    return b == 0 ? a : common_divisor(b, a % b);
}

static int64_t mask_period(const struct ggml_tensor *node, enum axis axis) {
    const struct ggml_tensor *mask = node->src[MASK];
    return mask && mask->ne[axis] > 1 ? mask->ne[axis] : node->src[QUERY]->ne[axis];
}

/* Whole GQA groups, or else a part of one. */
static int64_t heads_in_a_piece(const struct ggml_tensor *node) {
    const int64_t period = mask_period(node, HEADS);
    const int64_t key_group = sharers(node, KEY, HEADS), value_group = sharers(node, VALUE, HEADS);
    if (key_group == value_group && period % key_group == 0) return period;
    return common_divisor(period, common_divisor(key_group, value_group));
}

/* Each has a cache of its own, or else they all share one. */
static int64_t streams_in_a_piece(const struct ggml_tensor *node) {
    int64_t streams = mask_period(node, STREAMS);
    for (enum source cache = KEY; cache <= VALUE; cache++) {
        const int64_t group = sharers(node, cache, STREAMS);
        if (group > 1) streams = common_divisor(streams, group);
    }
    return streams;
}

struct piece lowtri_ggml_first_piece(const struct ggml_tensor *node) {
    return (struct piece){.heads = heads_in_a_piece(node), .streams = streams_in_a_piece(node)};
}

bool lowtri_ggml_next_piece(const struct ggml_tensor *node, struct piece *piece) {
    piece->first_head = (piece->first_head + piece->heads) % node->src[QUERY]->ne[HEADS];
    if (piece->first_head == 0) piece->first_stream += piece->streams;
    return piece->first_stream < node->src[QUERY]->ne[STREAMS];
}
