/* ONNX Runtime's function tables. The provider links nothing of the runtime. */
#pragma once

#include <onnxruntime_c_api.h>
#include <stdbool.h>

#include "lowtri.h"

/* The oldest runtime that has all that is called here: 1.24. */
enum { RUNTIME_API_VERSION = 24 };

#define PRINTF_LIKE(first) __attribute__((format(printf, first, (first) + 1)))

extern const OrtApi *ort;

/* Releases the status. */
static inline bool succeeded(OrtStatus *status) {
    if (status) ort->ReleaseStatus(status);
    return !status;
}

static inline OrtStatus *out_of_memory(void) {
    return ort->CreateStatus(ORT_FAIL, "lowtri: out of memory");
}

static inline int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t most(int64_t a, int64_t b) {
    return a > b ? a : b;
}
