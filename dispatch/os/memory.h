/* Aligned memory, which some systems cannot release with free. */
#ifndef LOWTRI_DISPATCH_OS_MEMORY_H
#define LOWTRI_DISPATCH_OS_MEMORY_H

#include <stddef.h>

/* `bytes` is a multiple of `alignment`. NULL when memory is short. */
void *lowtri_allocate_aligned(size_t alignment, size_t bytes);
void lowtri_free_aligned(void *memory);

#endif
