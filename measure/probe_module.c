/* The probes as plain exported functions, for ctypes. The module is never installed. */
#include "dispatch/api/context.h"
#include "measure/probe.h"

/* NULL on failure. Close it with lowtri_probes_close. */
LOWTRI_API lowtri_context *lowtri_probes_open(int threads) {
    const lowtri_options options = {.size = sizeof options, .threads = threads};
    lowtri_context *context = NULL;
    return lowtri_context_create(&options, &context, NULL) == LOWTRI_OK ? context : NULL;
}

LOWTRI_API void lowtri_probes_close(lowtri_context *context) {
    lowtri_context_destroy(context);
}

LOWTRI_API double lowtri_probes_fma(lowtri_context *context, const char *isa, double seconds) {
    return lowtri_probe_peak(context, lowtri_context_threads(context), isa, PEAK_FMA, seconds);
}

LOWTRI_API double lowtri_probes_bf16_dot(lowtri_context *context, const char *isa, double seconds) {
    return lowtri_probe_peak(context, lowtri_context_threads(context), isa, PEAK_BF16_DOT, seconds);
}

/* To ctypes, `spans` is an array of 64-bit integers: an address, a byte count, and so on. */
LOWTRI_API double lowtri_probes_read(lowtri_context *context, const struct span *spans,
                                     int64_t span_count) {
    return lowtri_probe_read(context, lowtri_context_threads(context), spans, span_count);
}
