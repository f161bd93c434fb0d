/* The way in through ggml.cmake, which renames two calls in ggml-cpu.c to these functions. The
 * hook is then compiled as part of ggml, so it has no version to check. */
#include "engine.h"

ggml_operation lowtri_ggml_flash_attention, lowtri_ggml_softmax;

static bool find_host(const void *caller, struct ggml_host *host, lowtri_error *error) {
    (void)caller, (void)error;
    *host = (struct ggml_host){ggml_compute_forward_flash_attn_ext, ggml_barrier, ggml_type_name};
    return true;
}

void lowtri_ggml_flash_attention(const struct ggml_compute_params *params,
                                 struct ggml_tensor *node) {
    lowtri_ggml_forward(lowtri_ggml_engine(NULL, find_host), params, node);
}

void lowtri_ggml_softmax(const struct ggml_compute_params *params, struct ggml_tensor *node) {
    lowtri_ggml_watch_softmax(params, node);
    ggml_compute_forward_soft_max(params, node);
}
