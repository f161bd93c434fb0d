/* The way into a static libggml-cpu: the linker's --wrap, which dictates these two names. */
#include "host.h"

ggml_operation ggml_flash_attention __asm__("__real_ggml_compute_forward_flash_attn_ext");
ggml_operation lowtri_ggml_wrapper __asm__("__wrap_ggml_compute_forward_flash_attn_ext");

void lowtri_ggml_wrapper(const struct ggml_compute_params *params, struct ggml_tensor *node) {
    static const struct ggml_host host = {
        .flash_attention = ggml_flash_attention,
        .barrier = ggml_barrier,
        .version = ggml_version,
        .commit = ggml_commit,
        .op_name = ggml_op_name,
    };
    lowtri_ggml_forward(&host, params, node);
}
