/* What lasts as long as the process, for each ggml in it: the decision to engage, the context and
 * the call counts.
 *
 * Microsoft's compiler must take this folder, so it is standard C without atomics or threads. Its
 * lock, barrier and shared counter are ggml's. */
#ifndef LOWTRI_GGML_ENGINE_H
#define LOWTRI_GGML_ENGINE_H

#include "interface.h"
#include "lowtri.h"

struct ggml_host {
    ggml_operation *flash_attention; /* ggml's own */
    void (*barrier)(struct ggml_threadpool *team);
    void (*set_counter)(struct ggml_threadpool *team, int value);
    int (*add_to_counter)(struct ggml_threadpool *team, int value); /* returns the old value */
    void (*lock)(void), (*unlock)(void);
    const char *(*type_name)(enum ggml_type type);
};

struct engine {
    struct ggml_host host;
    void (*at_exit)(void); /* optional; the first call hands it to atexit */

    /* Only a team's first thread uses the rest, and changes it under the lock. */
    bool has_decided;
    lowtri_context *context; /* NULL when lowtri stays out */
    struct job *idle_jobs;
    long long served, handed_back, unfused;
    lowtri_error first_refusal;
};

/* These three need the lock held. The first call decides whether lowtri is engaged, and if it stays
 * out, one line on stderr says why. */
bool lowtri_ggml_engage(struct engine *engine);
void lowtri_ggml_count_refusal(struct engine *engine, const lowtri_error *reason);
void lowtri_ggml_count_unfused(struct engine *engine);

/* For the program's end. It takes no lock, since Windows has by then ended any thread with one. */
void lowtri_ggml_report(const struct engine *engine);

/* Attention without ggml's flash attention is out of lowtri's reach. If a program has no other, it
 * gets a warning. Every thread of ggml's team shows each softmax to this. */
void lowtri_ggml_watch_softmax(struct engine *engine, const struct ggml_compute_params *params,
                               const struct ggml_tensor *node);

/* Every thread of ggml's team calls this, in place of ggml's flash attention. */
void lowtri_ggml_forward(struct engine *engine, const struct ggml_compute_params *params,
                         struct ggml_tensor *node);

#endif
