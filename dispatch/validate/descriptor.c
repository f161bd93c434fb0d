#include "dispatch/validate/descriptor.h"

#include <string.h>

#include "dispatch/validate/tensor.h"

/* Far above any real descriptor, so that an uninitialised size is caught and not followed. */
enum { MAX_DESCRIPTOR_BYTES = 4096 };

static lowtri_status read_size(const void *descriptor, const char *name, size_t *size,
                               lowtri_error *error) {
    if (!descriptor) return REFUSE(error, "%s is NULL", name);
    memcpy(size, descriptor, sizeof *size);
    if (*size < sizeof *size || *size > MAX_DESCRIPTOR_BYTES || *size % sizeof *size != 0)
        return REFUSE(error, "%s.size is %zu; set it to the struct's sizeof", name, *size);
    return LOWTRI_OK;
}

lowtri_status lowtri_read_descriptor(void *ours, size_t our_size, const void *theirs,
                                     const char *name, lowtri_error *error) {
    size_t size = 0;
    TRY(read_size(theirs, name, &size, error));
    for (size_t byte = our_size; byte < size; byte++) {
        if (((const char *)theirs)[byte])
            return lowtri_fail(error, LOWTRI_UNSUPPORTED,
                               "%s sets an unknown field at byte %zu; this library knows %zu bytes",
                               name, byte, our_size);
    }
    memset(ours, 0, our_size);
    memcpy(ours, theirs, size < our_size ? size : our_size);
    return LOWTRI_OK;
}

lowtri_status lowtri_write_descriptor(void *theirs, const void *ours, size_t our_size,
                                      const char *name, lowtri_error *error) {
    size_t size = 0;
    TRY(read_size(theirs, name, &size, error));
    memset(theirs, 0, size);
    memcpy(theirs, ours, size < our_size ? size : our_size);
    memcpy(theirs, &size, sizeof size);
    return LOWTRI_OK;
}

lowtri_status lowtri_read_runner(lowtri_runner *ours, const lowtri_runner *theirs,
                                 lowtri_error *error) {
    TRY(lowtri_read_descriptor(ours, sizeof *ours, theirs, "runner", error));
    if (!ours->parallel_for) return REFUSE(error, "runner.parallel_for is NULL");
    return lowtri_check_count("runner.threads", ours->threads, 1, LOWTRI_MAX_THREADS, error);
}
