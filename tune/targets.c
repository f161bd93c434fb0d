#include "tune/targets.h"

#include "dispatch/api/context.h"
#include "dispatch/error.h"
#include "dispatch/profile/nearest.h"
#include "measure/model.h"

/* Applies the type flags, and keeps the shape unless its class is already listed. */
static lowtri_status add(const lowtri_context *context, const struct tune_options *options,
                         struct shape shape, struct targets *targets, lowtri_error *error) {
    lowtri_apply_type_flags(&options->shape, &shape);
    TRY(lowtri_shape_validate(&shape, error));

    const struct problem problem = lowtri_shape_problem(&shape);
    for (int i = 0; i < targets->count; i++) {
        const struct problem listed = lowtri_shape_problem(&targets->shapes[i]);
        if (lowtri_is_same_class(lowtri_context_settings(context), &problem, &listed))
            return LOWTRI_OK;
    }
    if (targets->count < MAX_TARGETS) targets->shapes[targets->count++] = shape;
    return LOWTRI_OK;
}

static lowtri_status add_suite(const lowtri_context *context, const struct tune_options *options,
                               struct targets *targets, lowtri_error *error) {
    const int types = options->shape.is_given[FLAG_KV_TYPE] ? 1 << LOWTRI_F32 : SUITE_TYPES;
    for (int type = 0; type < TYPE_COUNT; type++) {
        for (int row = 0; row < SUITE_SIZE && types >> type & 1; row++) {
            struct shape shape = lowtri_suite[row];
            shape.key_type = (lowtri_type)type;
            /* Prefill widens a quantised tile once for many rows, so it has little to gain. */
            if (is_quantised(shape.key_type) && !is_generation_step(shape.queries)) continue;
            if (has_trait(shape.key_type, FORMAT_FLOAT)) shape.query_type = shape.key_type;
            TRY(add(context, options, shape, targets, error));
        }
    }
    return LOWTRI_OK;
}

static int64_t at_most(int64_t length, int64_t limit) {
    return limit && limit < length ? limit : length;
}

/* A class does not tell masks apart, and the first layers of a class speak for it. */
static lowtri_status add_layers(const lowtri_context *context, const struct tune_options *options,
                                const struct model *model, int64_t queries, int64_t keys,
                                struct targets *targets, lowtri_error *error) {
    const bool is_asked = options->queries || options->keys;
    for (int i = 0; i < model->group_count; i++) {
        const struct layer *layer = &model->groups[i].layer;
        if (!is_asked && layer->role == ROLE_ENCODER && queries != keys) continue;
        if (!is_asked && !lowtri_layer_runs(model, layer, !is_generation_step(queries))) continue;
        struct shape shape = lowtri_layer_shape(model, layer, queries, keys);
        if (is_asked) shape.batch = 1, shape.queries = queries, shape.keys = keys;
        TRY(add(context, options, shape, targets, error));
    }
    return LOWTRI_OK;
}

static lowtri_status add_model(const lowtri_context *context, const struct tune_options *options,
                               const struct model *model, struct targets *targets,
                               lowtri_error *error) {
    const int64_t queries = options->queries, keys = options->keys;
    if (queries || keys)
        return add_layers(context, options, model, queries ? queries : keys, keys ? keys : queries,
                          targets, error);

    static const struct {
        int64_t queries, keys;
    } lengths[] = {{1, 4096},   {1024, 1024}, {1, 512},     {256, 256}, {8, 4096},
                   {256, 8192}, {1, 32768},   {2048, 2048}, {32, 32}};
    for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++)
        TRY(add_layers(context, options, model, at_most(lengths[i].queries, model->max_tokens),
                       at_most(lengths[i].keys, model->max_tokens), targets, error));
    return LOWTRI_OK;
}

/* The costliest first, until what is left could not matter. */
static lowtri_status add_calls(const lowtri_context *context, const struct tune_options *options,
                               struct targets *targets, lowtri_error *error) {
    const double negligible_share = 0.01;
    if (options->queries || options->keys)
        return REFUSE(error, "--calls excludes --queries and --keys: it gives the lengths");
    const struct recording *recording = targets->recording;
    const struct call_tally *tallies = recording->summary.tallies;
    double tunable = 0, listed = 0;
    for (int i = 0; i < recording->summary.count; i++)
        if (is_plain_inference(&tallies[i].kind)) tunable += seconds_of(&tallies[i]);
    if (tunable == 0)
        return REFUSE(error, "no recorded call can be tuned: they are all backward passes, "
                             "reproducible or with dropout");
    for (int i = 0; i < recording->summary.count && listed < (1 - negligible_share) * tunable;
         i++) {
        if (!is_plain_inference(&tallies[i].kind)) continue;
        TRY(add(context, options, recording->shapes[i], targets, error));
        listed += seconds_of(&tallies[i]);
    }
    return LOWTRI_OK;
}

lowtri_status lowtri_list_targets(const lowtri_context *context, const struct tune_options *options,
                                  const struct recording *recording, struct targets *targets,
                                  lowtri_error *error) {
    *targets = (struct targets){.recording = recording};
    if (recording) return add_calls(context, options, targets, error);
    targets->is_default =
        !lowtri_flags_give_extents(&options->shape) && !options->queries && !options->keys;
    if (targets->is_default) return add_suite(context, options, targets, error);
    struct model model;
    TRY(lowtri_flags_model(&options->shape, TUNER_USUAL_HEADS, &model, error));
    if (options->shape.model_path) targets->model = model;
    return add_model(context, options, &model, targets, error);
}
