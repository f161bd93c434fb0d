#include "measure/shapes/recording.h"

#include "dispatch/error.h"

static const float ANY_SOFTCAP = 50; /* its value changes no time */

static struct shape shape_of(const struct call_tally *tally) {
    const struct call_kind *kind = &tally->kind;
    /* A pool's queries come from many sequences, and each sees about all of its keys. */
    const bool is_pool = has_call_trait(kind, CALL_SHARED_KEYS);
    return (struct shape){
        .batch = tally->batch,
        .heads = kind->heads,
        .kv_heads = kind->kv_heads,
        .queries = tally->queries,
        .keys = tally->keys,
        .width = kind->width,
        .value_width = kind->value_width,
        .query_type = kind->query_type,
        .key_type = kind->key_type,
        .precision = kind->precision,
        .causal = has_call_trait(kind, CALL_CAUSAL) && !is_pool,
        .value_in_key = has_call_trait(kind, CALL_VALUE_IN_KEY),
        .window = is_pool ? 0 : kind->window,
        .chunk = is_pool ? 0 : kind->chunk,
        .top_k = kind->top_k,
        .softcap = has_call_trait(kind, CALL_SOFTCAP) ? ANY_SOFTCAP : 0,
        .has_value_type = kind->value_type != kind->key_type,
        .value_type = kind->value_type,
        .has_dense_mask = kind->mask_type != NO_DENSE_MASK,
        .mask_type = kind->mask_type == NO_DENSE_MASK ? LOWTRI_BOOL : kind->mask_type,
        .query_layout = kind->query_layout,
        .cache_layout = kind->cache_layout,
    };
}

static void take_tally(struct recording *recording, struct call_tally tally) {
    const double seconds = seconds_of(&tally);
    recording->seconds += seconds;
    recording->tuned_seconds += 1e-9 * (double)tally.tuned_nanoseconds;
    if (has_call_trait(&tally.kind, CALL_BACKWARD) || has_call_trait(&tally.kind, CALL_DROPOUT) ||
        has_call_trait(&tally.kind, CALL_REPRODUCIBLE)) {
        recording->training_seconds += seconds;
        return;
    }
    recording->inference_seconds += seconds;
    if (is_recorded_step(&tally)) recording->step_seconds += seconds;
    recording->shapes[recording->summary.count] = shape_of(&tally);
    recording->summary.tallies[recording->summary.count++] = tally;
}

lowtri_status lowtri_shape_recording(struct recording *recording, lowtri_error *error) {
    struct call_summary *summary = &recording->summary;
    if (!summary->count)
        return REFUSE(error, "it holds no calls, so the program never reached lowtri's attention");
    for (int i = 0; i < summary->count; i++) {
        const struct shape shape = shape_of(&summary->tallies[i]);
        lowtri_error cause;
        if (lowtri_shape_validate(&shape, &cause) != LOWTRI_OK)
            return REFUSE(error, "calls[%d]: %s", i, cause.message);
    }
    lowtri_sort_costliest_first(summary);
    *recording =
        (struct recording){*summary, .seconds = 1e-9 * (double)summary->unlisted_nanoseconds};
    const int count = summary->count;
    summary->count = 0;
    for (int i = 0; i < count; i++) take_tally(recording, summary->tallies[i]);
    if (summary->count) return LOWTRI_OK;
    return REFUSE(error, "the tools time inference, and its calls are all backward passes, "
                         "reproducible or with dropout");
}
