/* Spare workspaces sit in atomic slots: no lock for callers to queue on, or for a fork to catch. */
#include <stdalign.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "dispatch/api/context_state.h"

struct workspace {
    size_t bytes;
    alignas(64) char memory[];
};

void *lowtri_borrow_workspace(lowtri_context *context, size_t bytes) {
    struct workspace *workspace = NULL;
    for (int slot = 0; slot < WORKSPACE_SLOTS && !workspace; slot++)
        workspace = atomic_exchange(&context->spare_workspaces[slot], NULL);
    if (workspace && workspace->bytes >= bytes) return workspace->memory;
    free(workspace);
    if (bytes > SIZE_MAX / 4) return NULL;

    /* With some slack, so that a cache growing by a token a call seldom allocates. */
    bytes = (bytes + bytes / 8 + 63) / 64 * 64;
    workspace = aligned_alloc(alignof(struct workspace), sizeof *workspace + bytes);
    if (!workspace) return NULL;
    workspace->bytes = bytes;
    return workspace->memory;
}

void lowtri_return_workspace(lowtri_context *context, void *workspace) {
    if (!workspace) return;
    void *whole = (char *)workspace - offsetof(struct workspace, memory);
    for (int slot = 0; slot < WORKSPACE_SLOTS; slot++) {
        void *empty = NULL;
        if (atomic_compare_exchange_strong(&context->spare_workspaces[slot], &empty, whole)) return;
    }
    free(whole);
}
