#include "kernels/contract/kernel_set.h"

#include "kernels/decode/decode.h"
#include "kernels/formats/convert.h"
#include "kernels/masks/count.h"
#include "kernels/masks/dense.h"
#include "kernels/softmax/finish.h"

#define DECLARE(name, id) extern const struct algorithm name##_algorithm PER_TIER(name##_algorithm);
FOR_EACH_ALGORITHM(DECLARE)

#define ROW(name, id) [id] = &name##_algorithm,
const struct kernel_set kernels PER_TIER(kernels) = {
    .name = TIER_NAME,
    .lanes = LANES,
    .has_bf16_dot = HAS_BF16_DOT,
    .has_int8_dot = HAS_INT8_DOT,
    .algorithms = {FOR_EACH_ALGORITHM(ROW)},
    .scan_mask = scan_mask,
    .add_part = add_part,
    .finish_row = finish_row,
    .widen_row = widen_row,
    .narrow_row = narrow_row,
    .weigh_row = weigh_row,
    .visit_tiles = visit_tiles,
};
