/* Any text as a file of recorded calls: it is refused with a reason, or it takes more calls without
 * overflow and gives shapes that can run. */
#include <math.h>

#include "dispatch/profile/json_file.h"
#include "dispatch/record/calls_file.h"
#include "measure/shapes/recording.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    static struct recording recording;
    static struct call_summary doubled;
    lowtri_error error = {0};
    json_object *file = NULL;
    lowtri_status status =
        lowtri_json_parse((const char *)bytes, count, MAX_CALLS_BYTES, &file, &error);
    if (status == LOWTRI_OK) status = lowtri_decode_calls(file, &recording.summary, &error);
    json_object_put(file);
    if (status == LOWTRI_OK) {
        doubled = recording.summary;
        lowtri_add_summary(&doubled, &recording.summary);
        REQUIRE(doubled.count <= MAX_TALLIES && doubled.call_count >= recording.summary.call_count);
        status = lowtri_shape_recording(&recording, &error);
    }
    if (status != LOWTRI_OK) {
        REQUIRE(error.message[0]);
        return 0;
    }
    REQUIRE(recording.seconds > 0 && recording.tuned_seconds <= recording.seconds);
    for (int i = 0; i < recording.summary.count; i++) {
        REQUIRE(lowtri_shape_problem(&recording.shapes[i]).typical_keys > 0);
        REQUIRE(isfinite(lowtri_shape_cache_bytes(&recording.shapes[i])));
    }
    return 0;
}
