/* The size-led descriptors that every entry point reads or fills. */
#ifndef LOWTRI_DISPATCH_VALIDATE_DESCRIPTOR_H
#define LOWTRI_DISPATCH_VALIDATE_DESCRIPTOR_H

#include "lowtri.h"

/* Copies the caller's descriptor into ours. Fields that it lacks become zero; fields that we lack
 * must be zero. */
lowtri_status lowtri_read_descriptor(void *ours, size_t our_size, const void *theirs,
                                     const char *name, lowtri_error *error);

/* Fills the caller's descriptor from ours, as far as its own size, which it keeps. */
lowtri_status lowtri_write_descriptor(void *theirs, const void *ours, size_t our_size,
                                      const char *name, lowtri_error *error);

lowtri_status lowtri_read_runner(lowtri_runner *ours, const lowtri_runner *theirs,
                                 lowtri_error *error);

#endif
