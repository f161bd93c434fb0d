#include "dispatch/os/memory.h"

#include <stdlib.h>

void *lowtri_allocate_aligned(size_t alignment, size_t bytes) {
    return aligned_alloc(alignment, bytes);
}

void lowtri_free_aligned(void *memory) {
    free(memory);
}
