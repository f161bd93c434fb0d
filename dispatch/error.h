/* Failures, and the size-led descriptors that every entry point reads or fills. */
#ifndef LOWTRI_DISPATCH_ERROR_H
#define LOWTRI_DISPATCH_ERROR_H

#include "lowtri.h"

__attribute__((format(printf, 2, 3))) void lowtri_describe(lowtri_error *error, const char *format,
                                                           ...);

/* A macro, so that compilers and analysers see which status comes back. */
#define lowtri_fail(error, status, ...) (lowtri_describe(error, __VA_ARGS__), (status))
#define REFUSE(error, ...) lowtri_fail(error, LOWTRI_INVALID_ARGUMENT, __VA_ARGS__)

#define TRY(expression)                           \
    do {                                          \
        const lowtri_status tried = (expression); \
        if (tried != LOWTRI_OK) return tried;     \
    } while (0)

/* Copies the caller's descriptor into ours. Fields that it lacks become zero; fields that we lack
 * must be zero. */
lowtri_status lowtri_read_descriptor(void *ours, size_t our_size, const void *theirs,
                                     const char *name, lowtri_error *error);

/* Fills the caller's descriptor from ours, as far as its own size, which it keeps. */
lowtri_status lowtri_write_descriptor(void *theirs, const void *ours, size_t our_size,
                                      const char *name, lowtri_error *error);

#endif
