#ifndef LOWTRI_MEASURE_BLAME_H
#define LOWTRI_MEASURE_BLAME_H

#include <string.h>

#include "dispatch/error.h"

/* Fails with "PATH: CAUSE". A long path loses its start, so that the cause stays whole. */
static inline lowtri_status blame_file(const char *path, lowtri_status status,
                                       const lowtri_error *cause, lowtri_error *error) {
    const size_t length = strlen(path), most = sizeof cause->message / 2;
    return lowtri_fail(error, status, "%s%s: %s", length > most ? "..." : "",
                       path + (length > most ? length - most : 0), cause->message);
}

#endif
