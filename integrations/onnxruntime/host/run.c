#include "host/run.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "dispatch/api/context.h"
#include "kernels/contract/arena.h"

enum { ELEMENTS_PER_RANGE = 1 << 15 };

struct scratch {
    struct scratch *earlier;
};

int32_t lowtri_type_of(ONNXTensorElementDataType type) {
    switch (type) {
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT: return LOWTRI_F32;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16: return LOWTRI_F16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16: return LOWTRI_BF16;
    case ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL: return LOWTRI_BOOL;
    default: return NO_TYPE;
    }
}

int64_t bytes_of(int32_t type) {
    return type == LOWTRI_F32 ? 4 : type == LOWTRI_BOOL ? 1 : 2;
}

OrtStatus *run_claim(const struct claim *claim, OrtKernelContext *kernel) {
    struct run run = {.claim = claim, .kernel = kernel, .machine.size = sizeof run.machine};
    lowtri_error error;
    if (lowtri_context_info(claim->context, &run.machine, &error))
        fail(&run, "%s", error.message);
    else
        claim->form->run(&run, claim->settings);
    while (run.scratch) {
        struct scratch *earlier = run.scratch->earlier;
        free(run.scratch);
        run.scratch = earlier;
    }
    return run.status;
}

static bool check(struct run *run, OrtStatus *status) {
    OrtStatus *none = NULL;
    if (status && !atomic_compare_exchange_strong(&run->status, &none, status))
        ort->ReleaseStatus(status);
    return !status;
}

bool fail(struct run *run, const char *format, ...) {
    char cause[300], message[sizeof cause + 16];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    (void)snprintf(message, sizeof message, "lowtri: %s", cause);
    check(run, ort->CreateStatus(ORT_INVALID_ARGUMENT, message));
    return false;
}

static const OrtLogger *verbose_logger(const struct run *run) {
    const OrtLogger *logger;
    OrtLoggingLevel level;
    const bool is_known = succeeded(ort->KernelContext_GetLogger(run->kernel, &logger)) &&
                          succeeded(ort->Logger_GetLoggingSeverityLevel(logger, &level));
    return is_known && level == ORT_LOGGING_LEVEL_VERBOSE ? logger : NULL;
}

void note(const struct run *run, const char *format, ...) {
    const OrtLogger *logger = verbose_logger(run);
    if (!logger) return;
    char text[200];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    LOG(logger, VERBOSE, text);
}

/* ---- Memory ---- */

/* Stands for the data of an empty tensor, which the runtime gives as NULL. */
static max_align_t nothing;

static bool read_input(struct run *run, int slot, struct tensor *tensor) {
    const OrtValue *value;
    ONNXTensorElementDataType type;
    size_t rank;
    if (!check(run, ort->KernelContext_GetInput(run->kernel, slot, &value))) return false;
    if (!value) return fail(run, "an input has no value");
    if (!check(run, ort->GetTensorData(value, &tensor->data)) ||
        !check(run,
               ort->GetTensorElementTypeAndShapeDataReference(value, &type, &tensor->shape, &rank)))
        return false;
    if (rank > MAX_RANK) return fail(run, "an input has %d axes, over %d", (int)rank, MAX_RANK);
    tensor->is_given = true;
    tensor->type = lowtri_type_of(type);
    tensor->rank = (int)rank;
    tensor->count = 1;
    for (size_t axis = 0; axis < rank; axis++) tensor->count *= tensor->shape[axis];
    if (!tensor->data) tensor->data = &nothing;
    return true;
}

bool read_inputs(struct run *run, struct tensor *inputs, int count) {
    for (int i = 0; i < count; i++) {
        const int slot = run->claim->inputs[i].slot;
        inputs[i] = (struct tensor){0};
        if (slot != ABSENT && !read_input(run, slot, &inputs[i])) return false;
    }
    return true;
}

void *make_scratch(struct run *run, int64_t count, int64_t element_bytes) {
    const size_t spare = sizeof(struct scratch) + CACHE_LINE;
    size_t bytes;
    struct scratch *scratch = NULL;
    if (!__builtin_mul_overflow(count, element_bytes, &bytes) && bytes < SIZE_MAX / 2)
        scratch = malloc(bytes + spare);
    if (!scratch) {
        check(run, out_of_memory());
        return NULL;
    }
    scratch->earlier = run->scratch;
    run->scratch = scratch;
    char *first = (char *)(scratch + 1);
    return first + -(uintptr_t)first % CACHE_LINE;
}

bool is_result_read(const struct run *run, int index) {
    return run->claim->results[index].slot != ABSENT;
}

void *make_result(struct run *run, int index, int32_t type, int rank, const int64_t *shape) {
    if (!is_result_read(run, index)) {
        int64_t count = 1;
        for (int axis = 0; axis < rank; axis++)
            if (__builtin_mul_overflow(count, shape[axis], &count)) count = INT64_MAX;
        return make_scratch(run, count, bytes_of(type));
    }
    const int slot = run->claim->results[index].slot;
    OrtValue *value;
    void *data;
    if (!check(run, ort->KernelContext_GetOutput(run->kernel, slot, shape, rank, &value)) ||
        !check(run, ort->GetTensorMutableData(value, &data)))
        return NULL;
    return data ? data : &nothing;
}

/* ---- Threads ---- */

struct ranges {
    range_body *body;
    void *work;
    int64_t count, length;
};

static void run_range(void *work, size_t index) {
    const struct ranges *ranges = work;
    const int64_t begin = (int64_t)index * ranges->length;
    ranges->body(ranges->work, begin, min64(begin + ranges->length, ranges->count));
}

void run_ranges(struct run *run, int64_t count, int64_t item_elements, range_body *body,
                void *work) {
    struct ranges ranges = {body, work, count, ELEMENTS_PER_RANGE / max64(item_elements, 1) + 1};
    const int64_t range_count = (count + ranges.length - 1) / ranges.length;
    if (range_count == 1) body(work, 0, count);
    if (range_count > 1)
        check(run, ort->KernelContext_ParallelFor(run->kernel, run_range, range_count, 0, &ranges));
}

struct workers {
    lowtri_body *body;
    void *work;
};

static void run_worker(void *work, size_t index) {
    const struct workers *workers = work;
    workers->body(workers->work, (int64_t)index);
}

void run_workers(void *run, int64_t count, lowtri_body *body, void *work) {
    const OrtKernelContext *kernel = ((struct run *)run)->kernel;
    struct workers workers = {body, work};
    check(run, ort->KernelContext_ParallelFor(kernel, run_worker, count, 0, &workers));
}

/* ---- The library ---- */

bool may_round_products(const struct run *run) {
    const lowtri_precision chosen = lowtri_context_precision(run->claim->context);
    return chosen == LOWTRI_PRECISION_HALF || chosen == LOWTRI_PRECISION_FAST;
}

static lowtri_attention completed(const struct run *run, lowtri_attention call) {
    call.size = sizeof call;
    call.precision = may_round_products(run) ? LOWTRI_PRECISION_DEFAULT : LOWTRI_PRECISION_F32;
    return call;
}

bool count_pairs(struct run *run, const lowtri_attention *call, lowtri_counts *counts) {
    const lowtri_attention whole = completed(run, *call);
    lowtri_error error;
    *counts = (lowtri_counts){.size = sizeof *counts};
    return lowtri_count(run->claim->context, &whole, counts, &error) == LOWTRI_OK ||
           fail(run, "%s", error.message);
}

/* The runtime does not tell its pool's size, so this offers work for the machine's. Workers share
 * one list of tasks, and those that a smaller pool starts late find it empty. */
bool attend(struct run *run, const lowtri_attention *call) {
    const lowtri_runner runner = {sizeof runner, run_workers, run, run->machine.threads};
    const lowtri_attention whole = completed(run, *call);
    lowtri_error error;
    if (lowtri_attend_on(run->claim->context, &whole, &runner, &error))
        return fail(run, "%s", error.message);

    lowtri_counts counts;
    if (verbose_logger(run) && count_pairs(run, call, &counts))
        note(run, "lowtri computed %lld of %lld pairs", (long long)counts.computed_pairs,
             (long long)counts.allowed_pairs + counts.forbidden_pairs);
    return !run->status;
}
