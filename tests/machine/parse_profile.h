/* A profile from text, which needs no terminator. */
#ifndef LOWTRI_TESTS_MACHINE_PARSE_PROFILE_H
#define LOWTRI_TESTS_MACHINE_PARSE_PROFILE_H

#include "dispatch/error.h"
#include "dispatch/profile/format.h"
#include "dispatch/profile/json_file.h"

/* The machine of the stored example profiles. */
static const struct identity example_machine = {{
    {"cpu", "Example CPU"},
    {"model", "Example 1 2"},
    {"caches", "L1 32 KiB, L2 1024 KiB, L3 32768 KiB"},
    {"core_kinds", "1"},
}};

static inline lowtri_status parse_profile(const char *text, size_t length,
                                          struct profile_entries *entries, lowtri_error *error) {
    *entries = (struct profile_entries){0};
    json_object *profile = NULL;
    TRY(lowtri_json_parse(text, length, MAX_PROFILE_BYTES, &profile, error));
    const lowtri_status status = lowtri_profile_decode(profile, &example_machine, entries, error);
    json_object_put(profile);
    return status;
}

#endif
