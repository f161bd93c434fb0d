/* The way in through ggml.cmake, which renames two calls in ggml-cpu.c to these functions. The
 * hook is then compiled as part of ggml, so it has no version to check. */
#include "engine.h"

ggml_operation lowtri_ggml_flash_attention, lowtri_ggml_softmax;

static void report(void);

static struct engine engine = {
    .host = {.flash_attention = ggml_compute_forward_flash_attn_ext,
             .barrier = ggml_barrier,
             .set_counter = ggml_threadpool_chunk_set,
             .add_to_counter = ggml_threadpool_chunk_add,
             .lock = ggml_critical_section_start,
             .unlock = ggml_critical_section_end,
             .type_name = ggml_type_name},
    .at_exit = report,
};

static void report(void) {
    lowtri_ggml_report(&engine);
}

void lowtri_ggml_flash_attention(const struct ggml_compute_params *params,
                                 struct ggml_tensor *node) {
    lowtri_ggml_forward(&engine, params, node);
}

void lowtri_ggml_softmax(const struct ggml_compute_params *params, struct ggml_tensor *node) {
    lowtri_ggml_watch_softmax(&engine, params, node);
    ggml_compute_forward_soft_max(params, node);
}
