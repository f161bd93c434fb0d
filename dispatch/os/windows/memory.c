#include "dispatch/os/memory.h"

#include <malloc.h>

void *lowtri_allocate_aligned(size_t alignment, size_t bytes) {
    return _aligned_malloc(bytes, alignment);
}

void lowtri_free_aligned(void *memory) {
    _aligned_free(memory);
}
