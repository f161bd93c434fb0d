/* Adds to a profile so that readers, other writers and crashes only ever see a whole file. */
#ifndef LOWTRI_TUNE_PROFILE_WRITER_H
#define LOWTRI_TUNE_PROFILE_WRITER_H

#include "dispatch/profile/profile.h"

/* Puts `entry` last, in place of any that was tuned for its class in the same way, and keeps all
 * the rest. A file that is there but rejected is left alone, and is an error.
 *
 * With no entry, it only finds out whether the profile could be written, making its folder. */
lowtri_status lowtri_record_entry(const lowtri_context *context, const char *path,
                                  const struct profile_entry *entry, lowtri_error *error);

#endif
