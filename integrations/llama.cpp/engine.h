/* What lasts as long as the process: the decision to engage, the settings and the call counts. */
#ifndef LOWTRI_GGML_ENGINE_H
#define LOWTRI_GGML_ENGINE_H

#include <stdatomic.h>

#include "host.h"
#include "lowtri.h"

struct engine {
    lowtri_context *context;
    lowtri_precision precision;
    atomic_llong served, handed_back;
    lowtri_error first_refusal;
};

/* The first call decides. NULL, after one line on stderr, when lowtri stays out. */
struct engine *lowtri_ggml_engine(const struct ggml_host *host);

void lowtri_ggml_count_refusal(struct engine *engine, const lowtri_error *reason);

#endif
