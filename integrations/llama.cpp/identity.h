/* Whether a ggml that was built apart from the hook is the one that the hook was built against. */
#ifndef LOWTRI_GGML_IDENTITY_H
#define LOWTRI_GGML_IDENTITY_H

#include "hook/engine.h"

/* Each of these is NULL if the running ggml lacks it. */
struct ggml_identity {
    const char *(*version)(void);
    const char *(*commit)(void);
    const char *(*op_name)(enum ggml_op op);
};

bool lowtri_ggml_is_expected(const struct ggml_host *host, struct ggml_identity identity,
                             lowtri_error *error);

#endif
