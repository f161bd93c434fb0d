/* Tells attention that is spelled out from the other uses of a softmax. */
#include "engine.h"

enum { MOST_STEPS = 8 }; /* such as scales, softcaps and biases, from the products to the softmax */

/* A classifier or a router of experts multiplies by one matrix, and has no mask. */
static bool is_attention(const struct ggml_tensor *softmax) {
    const struct ggml_tensor *scores = softmax->src[0];
    for (int step = 0; scores && step <= MOST_STEPS; step++, scores = scores->src[0]) {
        if (scores->op != GGML_OP_MUL_MAT) continue;
        const struct ggml_tensor *keys = scores->src[0], *mask = softmax->src[1];
        return mask || keys->ne[2] * keys->ne[3] > 1;
    }
    return false;
}

void lowtri_ggml_watch_softmax(struct engine *engine, const struct ggml_compute_params *params,
                               const struct ggml_tensor *node) {
    if (params->ith != 0 || !is_attention(node)) return;
    engine->host.lock();
    lowtri_ggml_count_unfused(engine);
    engine->host.unlock();
}
