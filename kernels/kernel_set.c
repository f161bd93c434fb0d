#include "kernels/contract/kernel_set.h"

#include "kernels/backward/engine.h"
#include "kernels/formats/convert.h"
#include "kernels/masks/count.h"
#include "kernels/masks/dense.h"
#include "kernels/softmax/finish.h"
#include "kernels/stream/decode.h"
#include "kernels/stream/engines/int8.h"
#include "kernels/stream/lists.h"

#define DECLARE(name, id) extern const struct algorithm name##_algorithm PER_SIMD(name##_algorithm);
FOR_EACH_ALGORITHM(DECLARE)
extern const struct backward_kernels backward_kernels PER_SIMD(backward_kernels);

#if HAS_TILES_DOT
extern const struct kernel_set base_kernels PER_DOTS(kernels);
#define BF16_QK amx_qk
#define BF16_PV amx_pv
#else
#define BF16_QK bf16_qk
#define BF16_PV bf16_pv
#endif

/* Weights are too coarse in eight bits, so int8 QK goes with another PV. */
#if HAS_BF16_DOT
#define QUICKEST_PV BF16_PV
#elif HAS_INT16_DOT
#define QUICKEST_PV int16_pv
#else
#define QUICKEST_PV f32_pv
#endif

#define ROW(name, id) [id] = &name##_algorithm,
const struct kernel_set kernels PER_TIER(kernels) = {
    .name = TIER_NAME,
    .lanes = LANES,
    .algorithms = {FOR_EACH_ALGORITHM(ROW)},
    .prefill_engines[ENGINE_F32] = {&f32_qk, &f32_pv, &f32_backward},
#if HAS_INT16_DOT
    .prefill_engines[ENGINE_INT16] = {&int16_qk, &int16_pv, &int16_backward},
#endif
#if HAS_BF16_DOT
    .prefill_engines[ENGINE_BF16] = {&BF16_QK, &BF16_PV, &f32_backward},
#endif
#if HAS_QUICK_INT8_DOT
    .prefill_engines[ENGINE_INT8] = {&int8_qk, &QUICKEST_PV, NULL},
#endif
#if HAS_TILES_DOT
    .without_tiles = &base_kernels,
#endif
#if HAS_INT8_DOT
    .stream_engines[STREAM_INT8] = &int8_stream,
#endif
    .stream_engines[STREAM_DECODE] = &decode_stream,
    .stream_engines[STREAM_FEW_ROWS] = &few_rows_stream,
    .stream_engines[STREAM_ORDERED] = &ordered_stream,
    .thresholds = &OWN_THRESHOLDS,
    .backward = &backward_kernels,
    .listing_scratch_bytes = listing_scratch_bytes,
    .attend_with_lists = attend_with_lists,
    .scan_mask = scan_mask,
    .add_part = add_part,
    .finish_row = finish_row,
    .widen_row = widen_row,
    .narrow_row = narrow_row,
    .weigh_row = weigh_row,
    .visit_tiles = visit_tiles,
};
