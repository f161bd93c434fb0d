#include "tune/targets.h"

#include "dispatch/api/context.h"
#include "dispatch/error.h"
#include "dispatch/profile/nearest.h"
#include "measure/model.h"

/* Applies the type flags, and keeps the shape unless its class is already listed. */
static lowtri_status add(const lowtri_context *context, const struct tune_options *options,
                         struct shape shape, struct targets *targets, lowtri_error *error) {
    if (options->has_query_type) shape.query_type = shape.key_type = options->shape.query_type;
    if (options->has_key_type) shape.key_type = options->shape.key_type;
    shape.precision = options->shape.precision;
    TRY(lowtri_shape_validate(&shape, error));

    const struct problem problem = lowtri_shape_problem(&shape);
    for (int i = 0; i < targets->count; i++) {
        const struct problem listed = lowtri_shape_problem(&targets->shapes[i]);
        if (lowtri_is_same_class(lowtri_context_settings(context), &problem, &listed))
            return LOWTRI_OK;
    }
    targets->shapes[targets->count++] = shape;
    return LOWTRI_OK;
}

static lowtri_status add_suite(const lowtri_context *context, const struct tune_options *options,
                               struct targets *targets, lowtri_error *error) {
    static const lowtri_type key_types[] = {LOWTRI_F32, LOWTRI_F16, LOWTRI_BF16, LOWTRI_Q8_0};
    const int type_count = options->has_key_type ? 1 : sizeof key_types / sizeof *key_types;
    for (int type = 0; type < type_count; type++) {
        for (int row = 0; row < SUITE_SIZE; row++) {
            struct shape shape = lowtri_suite[row];
            shape.key_type = key_types[type];
            /* Prefill converts a quantised tile once for many rows, so it has little to gain. */
            if (shape.key_type == LOWTRI_Q8_0 && shape.queries > DECODE_QUERIES) continue;
            if (shape.key_type != LOWTRI_Q8_0) shape.query_type = shape.key_type;
            TRY(add(context, options, shape, targets, error));
        }
    }
    return LOWTRI_OK;
}

static struct model model_of_flags(const struct shape *flags) {
    struct model model = {
        .layers[LAYER_GLOBAL] = 1,
        .heads = flags->heads ? flags->heads : 32,
        .kv_heads = flags->heads ? flags->heads : 8,
        .width = flags->width ? flags->width : 128,
    };
    if (flags->kv_heads) model.kv_heads = flags->kv_heads;
    model.value_width = flags->value_width ? flags->value_width : model.width;
    return model;
}

static int64_t at_most(int64_t length, int64_t limit) {
    return limit && limit < length ? limit : length;
}

static lowtri_status add_model(const lowtri_context *context, const struct tune_options *options,
                               const struct model *model, struct targets *targets,
                               lowtri_error *error) {
    /* A class does not tell masks apart. Global layers cost the most, so they speak for it. */
    const enum layer_kind kind = model->layers[LAYER_GLOBAL]   ? LAYER_GLOBAL
                                 : model->layers[LAYER_WINDOW] ? LAYER_WINDOW
                                                               : LAYER_CHUNKED;
    const int64_t queries = options->shape.queries, keys = options->shape.keys;
    if (queries || keys)
        return add(context, options,
                   lowtri_model_shape(model, kind, queries ? queries : keys, keys ? keys : queries),
                   targets, error);

    static const struct {
        int64_t queries, keys;
    } lengths[] = {{1, 4096}, {1024, 1024}, {1, 512},   {256, 256},
                   {8, 4096}, {256, 8192},  {1, 32768}, {2048, 2048}};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
        TRY(add(context, options,
                lowtri_model_shape(model, kind, at_most(lengths[i].queries, model->max_tokens),
                                   at_most(lengths[i].keys, model->max_tokens)),
                targets, error));
    return LOWTRI_OK;
}

lowtri_status lowtri_list_targets(const lowtri_context *context, const struct tune_options *options,
                                  struct targets *targets, lowtri_error *error) {
    const struct shape *flags = &options->shape;
    *targets = (struct targets){.is_default = !(options->model || flags->heads || flags->kv_heads ||
                                                flags->width || flags->value_width ||
                                                flags->queries || flags->keys)};
    if (targets->is_default) return add_suite(context, options, targets, error);
    struct model model = model_of_flags(flags);
    if (options->model) TRY(lowtri_model_read(options->model, &model, error));
    return add_model(context, options, &model, targets, error);
}
