#include "dispatch/api/workspace.h"

#include <stdalign.h>
#include <stdatomic.h>

#include "dispatch/os/memory.h"
#include "kernels/contract/arena.h"

struct workspace {
    size_t bytes;
    alignas(CACHE_LINE) char memory[];
};

static struct workspace *allocate(size_t bytes) {
    bytes = (bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    struct workspace *workspace = lowtri_allocate_aligned(CACHE_LINE, sizeof *workspace + bytes);
    if (workspace) workspace->bytes = bytes;
    return workspace;
}

bool lowtri_prepare_workspaces(struct workspaces *workspaces) {
    for (int slot = 0; slot < READY_WORKSPACES; slot++) {
        workspaces->spare[slot] = allocate(READY_WORKSPACE_BYTES);
        if (!workspaces->spare[slot]) return false;
    }
    return true;
}

void lowtri_free_workspaces(struct workspaces *workspaces) {
    for (int slot = 0; slot < WORKSPACE_SLOTS; slot++) lowtri_free_aligned(workspaces->spare[slot]);
}

void *lowtri_borrow_workspace(struct workspaces *workspaces, size_t bytes) {
    if (bytes > SIZE_MAX / 4) return NULL;
    struct workspace *workspace = NULL;
    for (int slot = 0; slot < WORKSPACE_SLOTS && !workspace; slot++)
        workspace = atomic_exchange(&workspaces->spare[slot], NULL);
    if (workspace && workspace->bytes >= bytes) return workspace->memory;
    lowtri_free_aligned(workspace);

    /* With some slack, so that a cache growing by a token a call seldom allocates. */
    workspace = allocate(bytes + bytes / 8);
    return workspace ? workspace->memory : NULL;
}

void lowtri_return_workspace(struct workspaces *workspaces, void *memory) {
    if (!memory) return;
    void *whole = (char *)memory - offsetof(struct workspace, memory);
    for (int slot = 0; slot < WORKSPACE_SLOTS; slot++) {
        void *empty = NULL;
        if (atomic_compare_exchange_strong(&workspaces->spare[slot], &empty, whole)) return;
    }
    lowtri_free_aligned(whole);
}

void lowtri_shrink_workspace(struct workspaces *workspaces, void *memory) {
    lowtri_free_aligned((char *)memory - offsetof(struct workspace, memory));
    struct workspace *ready = allocate(READY_WORKSPACE_BYTES);
    if (ready) lowtri_return_workspace(workspaces, ready->memory);
}
