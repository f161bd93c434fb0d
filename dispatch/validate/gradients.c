#include "dispatch/validate/gradients.h"

#include "dispatch/validate/descriptor.h"

struct extents lowtri_bias_gradient_extents(const struct call *call,
                                            const lowtri_tensor *gradient) {
    const bool is_whole = gradient->layout != LOWTRI_STRIDED;
    return (struct extents){
        is_whole || gradient->batch_stride ? call->args.batch : 1,
        is_whole || gradient->head_stride ? call->args.heads : 1,
        is_whole || gradient->token_stride ? call->most_queries : 1,
        is_whole || gradient->element_stride ? call->most_keys : 1,
    };
}

static lowtri_status add_output(struct operands *operands, const char *name, lowtri_tensor *tensor,
                                struct extents extents, bool is_packed, lowtri_error *error) {
    if (!tensor->data) return LOWTRI_OK;
    return lowtri_add_rows(operands, name, tensor, extents, is_packed, FLOAT_TYPES, WRITTEN, error);
}

static lowtri_status add_bias(struct operands *operands, const struct call *call,
                              lowtri_tensor *gradient, lowtri_error *error) {
    if (!gradient->data) return LOWTRI_OK;
    const lowtri_attention *args = &call->args;
    const bool has_pairs = args->batch && call->most_queries && call->most_keys;
    if (has_pairs && !args->bias.data) return REFUSE(error, "d_bias is set without bias");
    if ((args->cu_seqlens_q || args->cu_seqlens_k) && gradient->layout != LOWTRI_STRIDED)
        return REFUSE(error, "d_bias.layout must be LOWTRI_STRIDED in a packed batch");
    const struct extents extents = lowtri_bias_gradient_extents(call, gradient);
    TRY(lowtri_add_tensor(operands, "d_bias", gradient, extents, FLOAT_TYPES, WRITTEN, error));
    if (extents.width == 1) gradient->element_stride = 0;
    return LOWTRI_OK;
}

lowtri_status lowtri_validate_gradients(const struct call *call, const lowtri_gradients *descriptor,
                                        struct gradient_view *view, struct operands *operands,
                                        lowtri_error *error) {
    const lowtri_attention *args = &call->args;
    lowtri_gradients given;
    TRY(lowtri_read_descriptor(&given, sizeof given, descriptor, "gradients", error));
    if (given.d_sinks && !args->sinks) return REFUSE(error, "d_sinks is set without sinks");

    struct extents rows = lowtri_query_extents(args), cache = lowtri_key_extents(args);
    TRY(add_output(operands, "d_q", &given.d_q, rows, args->cu_seqlens_q, error));
    TRY(add_output(operands, "d_k", &given.d_k, cache, args->cu_seqlens_k, error));
    rows.width = cache.width = args->value_width;
    TRY(add_output(operands, "d_v", &given.d_v, cache, args->cu_seqlens_k, error));
    TRY(lowtri_add_rows(operands, "d_out", &given.d_out, rows, args->cu_seqlens_q, FLOAT_TYPES,
                        READ, error));
    TRY(lowtri_add_array(operands, "d_lse", given.d_lse, rows.batch * rows.heads, rows.tokens, READ,
                         error));
    TRY(lowtri_add_array(operands, "d_sinks", given.d_sinks, args->heads, 1, WRITTEN, error));
    TRY(add_bias(operands, call, &given.d_bias, error));
    TRY(lowtri_check_overlaps(operands, error));

    *view = (struct gradient_view){
        .out = {given.d_out, args->value_width},
        .q = {given.d_q, args->width},
        .k = {given.d_k, args->width},
        .v = {given.d_v, args->value_width},
        .bias = given.d_bias,
        .lse = given.d_lse,
        .forward_lse = args->lse,
        .sinks = given.d_sinks,
    };
    return LOWTRI_OK;
}
