/* The way into a static libggml-cpu: the linker's --wrap, which dictates these two names. */
#include "identity.h"

ggml_operation ggml_flash_attention __asm__("__real_ggml_compute_forward_flash_attn_ext");
ggml_operation lowtri_ggml_wrapper __asm__("__wrap_ggml_compute_forward_flash_attn_ext");

static bool find_host(const void *caller, struct ggml_host *host, lowtri_error *error) {
    (void)caller;
    *host = (struct ggml_host){ggml_flash_attention, ggml_barrier, ggml_type_name};
    const struct ggml_identity identity = {ggml_version, ggml_commit, ggml_op_name};
    return lowtri_ggml_is_expected(host, identity, error);
}

void lowtri_ggml_wrapper(const struct ggml_compute_params *params, struct ggml_tensor *node) {
    lowtri_ggml_forward(lowtri_ggml_engine(NULL, find_host), params, node);
}
