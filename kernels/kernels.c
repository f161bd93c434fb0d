/* Compiled once for each ISA, with that ISA's flags, its folder on the include path for "vec.h",
 * and its name as KERNEL_SET. */
#include "kernels/contract/kernel_set.h"
#include "kernels/decode.h"
#include "kernels/inspection.h"
#include "kernels/prefill.h"

static size_t scratch_bytes(const struct job *job) {
    struct arena measure = {0};
    if (job->method.decodes)
        lay_out_decode(job, &measure);
    else
        lay_out_prefill(job, &measure);
    return measure.used;
}

static void attend(const struct job *job, void *scratch) {
    if (job->method.decodes)
        decode(job, scratch);
    else
        prefill(job, scratch);
}

const struct kernel_set KERNEL_SET = {
    .name = KERNEL_SET_NAME,
    .lanes = LANES,
    .panel_rows = PANEL_ROWS,
    .decode_rows = DECODE_ROWS,
    .has_bf16_dot = HAS_BF16_DOT,
    .int8_columns = HAS_INT8_DOT ? INT8_STEP_COLUMNS : 0,
    .scratch_bytes = scratch_bytes,
    .attend = attend,
    .scan_mask = scan_mask,
    .add_part = add_part,
    .finish_row = finish_row,
    .widen_row = widen_row,
    .narrow_row = narrow_row,
    .weigh_row = weigh_row,
    .visit_tiles = visit_tiles,
};
