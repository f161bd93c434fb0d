/* Memory for plans, kept from one call to the next so that steady calls allocate nothing. */
#ifndef LOWTRI_DISPATCH_API_WORKSPACE_H
#define LOWTRI_DISPATCH_API_WORKSPACE_H

#include <stdbool.h>
#include <stddef.h>

enum {
    WORKSPACE_SLOTS = 64,
    /* Made with the context, so that a small call needs neither the heap nor much of the stack. */
    READY_WORKSPACES = 16,
    READY_WORKSPACE_BYTES = 160 * 1024,
};

/* Atomic slots: no lock for callers to queue on, or for a fork to catch. They start out zero. */
struct workspaces {
    void *_Atomic spare[WORKSPACE_SLOTS];
};

/* False when memory is short. */
bool lowtri_prepare_workspaces(struct workspaces *workspaces);
void lowtri_free_workspaces(struct workspaces *workspaces);

/* Concurrent callers each get their own. NULL when memory is short. */
void *lowtri_borrow_workspace(struct workspaces *workspaces, size_t bytes);
void lowtri_return_workspace(struct workspaces *workspaces, void *memory);
/* Frees it, and returns a ready one in its place. */
void lowtri_shrink_workspace(struct workspaces *workspaces, void *memory);

#endif
