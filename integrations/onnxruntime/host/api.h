/* ONNX Runtime's function tables. The provider links nothing of the runtime. */
#pragma once

#include <onnxruntime_c_api.h>
#include <stdbool.h>

#include "lowtri.h"

/* The oldest runtime that has all that is called here: 1.24. */
enum { RUNTIME_API_VERSION = 24 };

#define PRINTF_LIKE(first) __attribute__((format(printf, first, (first) + 1)))

#define LOG(logger, level, text)                                                                  \
    succeeded(ort->Logger_LogMessage(logger, ORT_LOGGING_LEVEL_##level, text, ORT_FILE, __LINE__, \
                                     __func__))

extern const OrtApi *ort;

/* Releases the status. */
static inline bool succeeded(OrtStatus *status) {
    if (status) ort->ReleaseStatus(status);
    return !status;
}

static inline OrtStatus *out_of_memory(void) {
    return ort->CreateStatus(ORT_FAIL, "lowtri: out of memory");
}

/* Whether the session's entry is "1". A provider's own options are under "ep.lowtri.". */
static inline bool is_switched_on(const OrtSessionOptions *options, const char *key) {
    char value[2];
    size_t bytes = sizeof value;
    return succeeded(ort->GetSessionConfigEntry(options, key, value, &bytes)) && *value == '1';
}

static inline int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t most(int64_t a, int64_t b) {
    return a > b ? a : b;
}
