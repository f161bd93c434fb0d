/* What lasts as long as the process, for each ggml in it: the decision to engage, the settings and
 * the call counts. */
#ifndef LOWTRI_GGML_ENGINE_H
#define LOWTRI_GGML_ENGINE_H

#include <stdatomic.h>

#include "interface.h"
#include "lowtri.h"

struct ggml_host {
    ggml_operation *flash_attention; /* ggml's own */
    void (*barrier)(struct ggml_threadpool *pool);
    const char *(*type_name)(enum ggml_type type);
};

struct engine {
    const void *caller;
    struct ggml_host host;
    lowtri_context *context; /* NULL when lowtri stays out */
    lowtri_precision precision;
    atomic_llong served, handed_back;
    lowtri_error first_refusal;
};

/* Finds the ggml that holds `caller`, and says whether lowtri may serve it. */
typedef bool host_finder(const void *caller, struct ggml_host *host, lowtri_error *error);

/* A caller's first call decides. If lowtri stays out, one line on stderr says why. NULL once there
 * are too many callers. */
struct engine *lowtri_ggml_engine(const void *caller, host_finder *find_host);

void lowtri_ggml_count_refusal(struct engine *engine, const lowtri_error *reason);

/* Attention without ggml's flash attention is out of lowtri's reach. If a program has no other, it
 * gets a warning. Every thread of ggml's team shows each softmax to the first of these. */
void lowtri_ggml_watch_softmax(const struct ggml_compute_params *params,
                               const struct ggml_tensor *node);
void lowtri_ggml_count_unfused(void);

/* Every thread of ggml's team calls this, in place of ggml's flash attention. */
void lowtri_ggml_forward(struct engine *engine, const struct ggml_compute_params *params,
                         struct ggml_tensor *node);

#endif
