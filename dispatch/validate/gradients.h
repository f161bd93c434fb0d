/* From a caller's lowtri_gradients to a view that the kernels can trust. */
#ifndef LOWTRI_DISPATCH_VALIDATE_GRADIENTS_H
#define LOWTRI_DISPATCH_VALIDATE_GRADIENTS_H

#include "dispatch/validate/call.h"
#include "dispatch/validate/tensor.h"
#include "kernels/contract/backward.h"

/* `call` has been validated TO_DIFFERENTIATE, which listed its `operands`. */
lowtri_status lowtri_validate_gradients(const struct call *call, const lowtri_gradients *descriptor,
                                        struct gradient_view *view, struct operands *operands,
                                        lowtri_error *error);

/* With one entry for each axis that the gradient is summed over. */
struct extents lowtri_bias_gradient_extents(const struct call *call, const lowtri_tensor *gradient);

#endif
