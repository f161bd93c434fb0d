/* softmax USE COUNT: computes a softmax so many times, for "attention", "masked" attention of one
 * head, or a "classifier". Then it writes "end" to stderr, and fails if the weights are wrong. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ggml-backend.h"

enum { WIDTH = 8, TOKENS = 4 };

static struct ggml_tensor *zeros(struct ggml_context *graph, int heads) {
    return ggml_set_zero(ggml_new_tensor_3d(graph, GGML_TYPE_F32, WIDTH, TOKENS, heads));
}

int main(int count, char **arguments) {
    if (count != 3) return 2;
    ggml_backend_load_all();
    struct ggml_context *graph = ggml_init((struct ggml_init_params){.mem_size = 1 << 20});
    const int heads = strcmp(arguments[1], "attention") == 0 ? 2 : 1;
    struct ggml_tensor *scores =
        ggml_scale(graph, ggml_mul_mat(graph, zeros(graph, heads), zeros(graph, heads)), 0.5f);
    struct ggml_tensor *mask =
        strcmp(arguments[1], "masked") == 0 ? ggml_set_zero(ggml_dup_tensor(graph, scores)) : NULL;
    struct ggml_tensor *weights = ggml_soft_max_ext(graph, scores, mask, 1, 0);
    struct ggml_cgraph *nodes = ggml_new_graph(graph);
    ggml_build_forward_expand(nodes, weights);

    ggml_backend_t cpu = ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
    for (long left = strtol(arguments[2], NULL, 10); left > 0; left--)
        if (ggml_backend_graph_compute(cpu, nodes) != GGML_STATUS_SUCCESS) return 1;
    (void)fputs("end\n", stderr);
    return fabsf(((float *)weights->data)[ggml_nelements(weights) - 1] * TOKENS - 1) > 1e-6f;
}
