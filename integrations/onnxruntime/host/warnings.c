#include "host/warnings.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void warn_unless_said(char *_Atomic *last_said, const OrtLogger *logger, const char *text) {
    char *before = atomic_exchange(last_said, strdup(text));
    if (!before || strcmp(before, text) != 0) LOG(logger, WARNING, text);
    free(before);
}

void warn_of_rejected_profile(const lowtri_context *context, const OrtLogger *logger) {
    static char *_Atomic last_said;
    lowtri_info info = {.size = sizeof info};
    if (lowtri_context_info(context, &info, NULL) || strcmp(info.profile_status, "rejected") != 0)
        return;
    char text[1024];
    (void)snprintf(text, sizeof text,
                   "lowtri: the profile %.512s is rejected, so attention runs untuned: %s. Remove "
                   "it and run lowtri-tune, or name another in LOWTRI_PROFILE",
                   info.profile_path, info.profile_reason);
    warn_unless_said(&last_said, logger, text);
}

void save_recording(lowtri_context *context, const OrtLogger *logger) {
    static char *_Atomic last_said;
    lowtri_error error;
    if (lowtri_save_recording(context, &error) == LOWTRI_OK) return;
    char text[2 * sizeof error];
    (void)snprintf(text, sizeof text,
                   "lowtri: %s. Run again with LOWTRI_RECORD set to a file that stays writable",
                   error.message);
    warn_unless_said(&last_said, logger, text);
}
