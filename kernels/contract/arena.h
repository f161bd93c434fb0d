/* Cache-line-aligned pieces of one buffer, which is how plans and scratch are laid out. */
#ifndef LOWTRI_KERNELS_CONTRACT_ARENA_H
#define LOWTRI_KERNELS_CONTRACT_ARENA_H

#include <stddef.h>
#include <stdint.h>

#include "kernels/contract/inline.h"

enum { CACHE_LINE = 64 };

INLINE void *align_to_line(void *memory) {
    return (char *)memory + -(uintptr_t)memory % CACHE_LINE;
}

/* With no memory, it only measures. */
struct arena {
    char *memory;
    size_t used;
};

INLINE void *arena_take(struct arena *arena, size_t bytes) {
    const size_t start = arena->used;
    arena->used += (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    return arena->memory ? arena->memory + start : NULL;
}

#endif
