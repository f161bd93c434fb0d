/* A look at a call's tiles without running it. */
#ifndef LOWTRI_DISPATCH_API_INSPECT_H
#define LOWTRI_DISPATCH_API_INSPECT_H

#include "kernels/contract/kernel_set.h"
#include "lowtri.h"

/* lowtri_count, which also shows each computed tile to `visit` unless that is NULL. */
lowtri_status lowtri_visit_tiles(lowtri_context *context, const lowtri_attention *call,
                                 tile_visitor *visit, void *visitor, lowtri_counts *counts,
                                 lowtri_error *error);

#endif
