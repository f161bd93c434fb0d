/* From a caller's descriptor to a call that the kernels can trust. */
#ifndef LOWTRI_DISPATCH_VALIDATE_VALIDATE_H
#define LOWTRI_DISPATCH_VALIDATE_VALIDATE_H

#include "dispatch/validate/call.h"
#include "dispatch/validate/tensor.h"

/* Which of q, k, v and out must be there. */
enum purpose {
    TO_ATTEND,        /* all four */
    TO_DIFFERENTIATE, /* and the LSE, all as inputs */
    TO_WEIGH,         /* q and k */
    TO_COUNT,         /* only their types, but Q and K too if they come with a bias */
};

/* Also lists the operands, for a caller with an output of its own to check against them. */
lowtri_status lowtri_validate(const struct kernel_set *kernels, lowtri_precision precision,
                              const lowtri_attention *descriptor, enum purpose purpose,
                              struct call *call, struct operands *operands, lowtri_error *error);

#endif
