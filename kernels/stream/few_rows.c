/* Attention for more rows than decode widens K and V for in registers, and too few to fill
 * prefill's lanes: speculative steps, MQA and MLA. It is decode's stream with other products. */
#include "kernels/stream/decode.h"
#include "kernels/stream/engines/panel.h"

static const struct decode_engine engine = {
    .id = ENGINE_F32,
    .uses_panel = true,
    .scores = panel_scores,
    .values = panel_values,
};

static void attend(const struct job *job, void *scratch) {
    decode_with(&engine, job, scratch);
}

static size_t scratch_bytes(const struct job *job) {
    return decode_scratch_bytes(&engine, job);
}

/* Past a vector and a half of rows, prefill wins if it fills five sixths of its lanes, or may use
 * dot products of one instruction. */
static bool suits(const struct kernel_set *kernels, const struct problem *problem) {
    const int64_t rows = folded_rows(problem);
    if (is_for_prefill(kernels, problem)) return false;
    if (2 * rows <= 3 * (int64_t)LANES) return true;
    if (problem->allows_bf16_dot && prefills_in(kernels, ENGINE_BF16)) return false;
    if (problem->allows_int16_dot && prefills_in(kernels, ENGINE_INT16) &&
        prefills_in(kernels, ENGINE_INT8))
        return false;
    return rows < MAX_SET_ROWS && 6 * rows <= 5 * round_up(rows, LANES);
}

const struct algorithm few_rows_algorithm PER_SIMD(few_rows_algorithm) = {
    .id = ALGORITHM_FEW_ROWS,
    .suits = suits,
    .scratch_bytes = scratch_bytes,
    .attend = attend,
    STREAMING_ALGORITHM,
};
