/* The ggml that is running, however it was reached: preload.c finds it, wrap.c is linked to it. */
#ifndef LOWTRI_GGML_HOST_H
#define LOWTRI_GGML_HOST_H

#include "ggml-cpu-impl.h"

typedef void ggml_operation(const struct ggml_compute_params *params, struct ggml_tensor *node);

struct ggml_host {
    ggml_operation *flash_attention; /* ggml's own */
    /* Each of these is NULL if the running ggml lacks it. */
    void (*barrier)(struct ggml_threadpool *pool);
    const char *(*version)(void);
    const char *(*commit)(void);
    const char *(*op_name)(enum ggml_op op);
};

/* Every thread of ggml's team calls this, in place of ggml's flash attention. */
void lowtri_ggml_forward(const struct ggml_host *host, const struct ggml_compute_params *params,
                         struct ggml_tensor *node);

#endif
