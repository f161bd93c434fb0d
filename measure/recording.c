#include "measure/recording.h"

#include "dispatch/error.h"
#include "dispatch/machine/topology.h"
#include "dispatch/record/calls_file.h"
#include "measure/blame.h"
#include "measure/weights_file.h"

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
    recording->seconds = 1e-9 * (double)summary->unlisted_nanoseconds;
    recording->tuned_seconds = 0;
    for (int i = 0; i < summary->count; i++) {
        recording->shapes[i] = shape_of(&summary->tallies[i]);
        recording->seconds += seconds_of(&summary->tallies[i]);
        recording->tuned_seconds += 1e-9 * (double)summary->tallies[i].tuned_nanoseconds;
    }
    return LOWTRI_OK;
}

lowtri_status lowtri_read_recording(const char *path, struct recording *recording,
                                    lowtri_error *error) {
    lowtri_error cause;
    lowtri_status status = lowtri_read_calls(path, &recording->summary, &cause);
    const char *weights = status == LOWTRI_OK ? NULL : lowtri_weights_format(path);
    if (weights) lowtri_describe(&cause, "it is %s, not a file from LOWTRI_RECORD", weights);
    if (status == LOWTRI_OK) status = lowtri_shape_recording(recording, &cause);
    return status == LOWTRI_OK ? status : blame_file(path, status, &cause, error);
}

int lowtri_recorded_threads(const struct recording *recording) {
    const int threads = recording->summary.tallies[0].kind.threads;
    struct topology topology = {0};
    const bool fits = lowtri_topology_detect(&topology, NULL) == LOWTRI_OK &&
                      threads <= topology.usable.cpu_count;
    lowtri_topology_free(&topology);
    return fits ? threads : 0;
}
