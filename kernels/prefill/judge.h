/* Which engine is fine enough for each row of a panel, in the tile at hand.
 *
 * A row's error is estimated against the key of greatest norm that it sees there. So neither
 * another row nor a hidden key has a say. */
#ifndef LOWTRI_KERNELS_PREFILL_JUDGE_H
#define LOWTRI_KERNELS_PREFILL_JUDGE_H

#include "kernels/prefill/rescore.h"

/* Gives each of `rows` a bit in the share of the coarsest engine that is within the tolerance.
 * `product` is theirs, by the job's own engine. */
void share_rows(const struct rescoring *task, struct range rows,
                const struct panel_product *product, uint64_t shares[ENGINE_COUNT])
    PER_SIMD(share_rows);

#endif
