/* A host's plug-in that links the static library, and leaves its context's threads running. */
#include "lowtri.h"

LOWTRI_API lowtri_status run_plugin(void) {
    static float input[4][256][64], output[4][256][64];
    const lowtri_attention call = {.size = sizeof call,
                                   .batch = 1,
                                   .heads = 4,
                                   .queries = 256,
                                   .keys = 256,
                                   .width = 64,
                                   .q.data = input,
                                   .k.data = input,
                                   .v.data = input,
                                   .out.data = output};
    static lowtri_context *context;
    const lowtri_options options = {
        .size = sizeof options, .profile = "/nonexistent", .threads = 2};
    const lowtri_status status = lowtri_context_create(&options, &context, NULL);
    return status == LOWTRI_OK ? lowtri_attend(context, &call, NULL) : status;
}
