/* lowtri_merge_parts. A finished part is a softmax state whose maximum is its LSE and whose sum is
 * one. */
#include <math.h>
#include <stdio.h>

#include "dispatch/api/context.h"
#include "dispatch/validate/descriptor.h"
#include "dispatch/validate/tensor.h"
#include "kernels/contract/float_mode.h"
#include "kernels/contract/softmax_state.h"

static struct extents extents_of(const lowtri_merge *args) {
    return (struct extents){args->batch, args->heads, args->queries, args->value_width};
}

/* `operands` holds the outputs, and is left as it was. */
static lowtri_status check_part(struct operands *operands, const lowtri_merge *args, int64_t index,
                                lowtri_error *error) {
    char out_name[32], lse_name[32];
    (void)snprintf(out_name, sizeof out_name, "parts[%d].out", (int)index);
    (void)snprintf(lse_name, sizeof lse_name, "parts[%d].lse", (int)index);
    lowtri_part part = args->parts[index];
    if (!part.lse && args->batch && args->queries) return REFUSE(error, "%s is NULL", lse_name);

    const int outputs = operands->count;
    TRY(lowtri_add_rows(operands, out_name, &part.out, extents_of(args), false, FLOAT_TYPES, READ,
                        error));
    TRY(lowtri_add_array(operands, lse_name, part.lse, args->batch * args->heads, args->queries,
                         READ, error));
    TRY(lowtri_check_overlaps(operands, error));
    operands->count = outputs;
    return LOWTRI_OK;
}

static lowtri_status check_merge(lowtri_merge *args, lowtri_error *error) {
    TRY(lowtri_check_count("batch", args->batch, 0, INT32_MAX, error));
    TRY(lowtri_check_count("heads", args->heads, 1, INT32_MAX, error));
    TRY(lowtri_check_count("queries", args->queries, 0, LOWTRI_MAX_TOKENS, error));
    TRY(lowtri_check_count("value_width", args->value_width, 1, LOWTRI_MAX_WIDTH, error));
    TRY(lowtri_check_count("part_count", args->part_count, 0, INT32_MAX, error));
    if (args->part_count && !args->parts) return REFUSE(error, "parts is NULL");

    struct operands operands = {0};
    TRY(lowtri_add_rows(&operands, "out", &args->out, extents_of(args), false, FLOAT_TYPES, WRITTEN,
                        error));
    TRY(lowtri_add_array(&operands, "lse", args->lse, args->batch * args->heads, args->queries,
                         WRITTEN, error));
    TRY(lowtri_add_array(&operands, "sinks", args->sinks, args->heads, 1, READ, error));
    TRY(lowtri_add_array(&operands, "parts", args->parts, args->part_count,
                         sizeof *args->parts / sizeof(float), READ, error));
    TRY(lowtri_check_finite("sinks", args->sinks, args->heads, true, error));
    TRY(lowtri_check_overlaps(&operands, error));
    for (int64_t i = 0; i < args->part_count; i++) TRY(check_part(&operands, args, i, error));
    return LOWTRI_OK;
}

static void merge_row(const struct kernel_set *kernels, const lowtri_merge *args, int64_t row) {
    const int64_t query = row % args->queries, head = row / args->queries % args->heads;
    const int64_t sequence = row / args->queries / args->heads, width = args->value_width;
    union {
        struct softmax_state state;
        char room[sizeof(struct softmax_state) + LOWTRI_MAX_WIDTH * sizeof(float)];
    } merged, next;

    clear_state(&merged.state, width);
    for (int64_t i = 0; i < args->part_count; i++) {
        if (args->parts[i].lse[row] > merged.state.max) merged.state.max = args->parts[i].lse[row];
    }
    for (int64_t i = 0; i < args->part_count; i++) {
        next.state.max = args->parts[i].lse[row];
        next.state.sum = 1;
        if (next.state.max == -INFINITY) continue;
        const lowtri_tensor part = lowtri_with_strides(args->parts[i].out, extents_of(args));
        kernels->widen_row(next.state.values, &part, row_address(&part, sequence, head, query),
                           width);
        kernels->add_part(&merged.state, &next.state, width);
    }
    const struct row_output output = {
        .matrix = &(struct matrix){args->out, width},
        .address = row_address(&args->out, sequence, head, query),
        .lse = args->lse ? args->lse + row : NULL,
        .sink = args->sinks ? args->sinks[head] : -INFINITY,
        .scale = 1,
    };
    kernels->finish_row(&merged.state, &output);
}

lowtri_status lowtri_merge_parts(const lowtri_context *context, const lowtri_merge *call,
                                 lowtri_error *error) {
    IN_OUR_FLOAT_MODE;
    if (!context) return REFUSE(error, "context is NULL");
    lowtri_merge args;
    TRY(lowtri_read_descriptor(&args, sizeof args, call, "call", error));
    TRY(check_merge(&args, error));
    for (int64_t row = 0; row < args.queries * args.batch * args.heads; row++)
        merge_row(lowtri_context_kernels(context), &args, row);
    return LOWTRI_OK;
}
