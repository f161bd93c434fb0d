/* One call of a claim: its tensors, its scratch and the runtime's threads.
 * A function that returns false or NULL has left the cause in the run's status. */
#pragma once

#include "host/claim.h"

struct run {
    const struct claim *claim;
    OrtKernelContext *kernel;
    lowtri_info machine;
    OrtStatus *_Atomic status; /* any thread may fail */
    struct scratch *scratch;   /* freed when the call ends */
};

enum { NO_TYPE = -1 };

/* Contiguous, as the runtime holds it. */
struct tensor {
    bool is_given;
    const void *data;
    int32_t type; /* a lowtri_type, or NO_TYPE for integers */
    int rank;
    const int64_t *shape;
    int64_t count;
};

int32_t lowtri_type_of(ONNXTensorElementDataType type);
int64_t bytes_of(int32_t type);

OrtStatus *run_claim(const struct claim *claim, OrtKernelContext *kernel);

/* Keeps the first cause, and returns false. */
bool fail(struct run *run, const char *format, ...) PRINTF_LIKE(2);

/* Writes to the session's log, if that is verbose. */
void note(const struct run *run, const char *format, ...) PRINTF_LIKE(2);

/* All of the claim's inputs, by the indices that claim_input gave. */
bool read_inputs(struct run *run, struct tensor *inputs, int count);
bool is_result_read(const struct run *run, int index);
/* Scratch stands in for a result that nothing reads. */
void *make_result(struct run *run, int index, int32_t type, int rank, const int64_t *shape);
void *make_scratch(struct run *run, int64_t count, int64_t element_bytes);

/* Covers [0, count) with ranges that are worth a thread, by the elements that one item touches. */
typedef void range_body(void *work, int64_t begin, int64_t end);
void run_ranges(struct run *run, int64_t count, int64_t item_elements, range_body *body,
                void *work);

/* Calls the body once for each worker. */
void run_workers(void *run, int64_t count, lowtri_body *body, void *work);

/* Whether LOWTRI_PRECISION asks for that. */
bool may_round_products(const struct run *run);
/* Otherwise it multiplies in f32 whatever the types, as the runtime does. */
bool attend(struct run *run, const lowtri_attention *call);
bool count_pairs(struct run *run, const lowtri_attention *call, lowtri_counts *counts);

static inline char *row_of(const lowtri_tensor *tensor, int64_t batch, int64_t head,
                           int64_t token) {
    return (char *)tensor->data + batch * tensor->batch_stride + head * tensor->head_stride +
           token * tensor->token_stride;
}
