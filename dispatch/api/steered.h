/* Entry points for the tools and the tests. With NULL for a tiling or a steering, each is the
 * public function that it extends. */
#ifndef LOWTRI_DISPATCH_API_STEERED_H
#define LOWTRI_DISPATCH_API_STEERED_H

#include "dispatch/plan/steering.h"

lowtri_status lowtri_attend_steered(lowtri_context *context, const lowtri_attention *call,
                                    const struct steering *steering, lowtri_error *error);

lowtri_status lowtri_backward_steered(lowtri_context *context, const lowtri_attention *call,
                                      const lowtri_gradients *gradients,
                                      const struct steering *steering, lowtri_error *error);

/* lowtri_count, which also shows each computed tile to `visit` unless that is NULL. */
lowtri_status lowtri_visit_tiles(lowtri_context *context, const lowtri_attention *call,
                                 const struct tiling *tiling, tile_visitor *visit, void *visitor,
                                 lowtri_counts *counts, lowtri_error *error);

#endif
