#include "dispatch/profile/format.h"

#include <stdlib.h>

#include "dispatch/error.h"
#include "dispatch/machine/tiers.h"
#include "dispatch/profile/fields.h"
#include "dispatch/profile/names.h"

enum { MOST_STORED_PREFETCH = 256 }; /* any but zero is on */

/* Found once for a whole profile, since asking the CPU is slow in a virtual machine. */
struct usable_tiers {
    const struct kernel_set *kernels[TIER_COUNT];
    const char *names[TIER_COUNT];
    int count;
};

static struct usable_tiers usable_tiers(void) {
    struct usable_tiers tiers;
    tiers.count = lowtri_usable_kernels(tiers.kernels);
    for (int i = 0; i < tiers.count; i++) tiers.names[i] = tiers.kernels[i]->name;
    return tiers;
}

static const struct kernel_set *tier_field(struct fields *fields, const struct usable_tiers *tiers,
                                           const struct kernel_set *kernels) {
    int index = tiers->count - 1;
    while (index > 0 && tiers->kernels[index] != kernels) index--;
    return tiers->kernels[lowtri_choice_field(fields, "isa", index, tiers->names, tiers->count)];
}

#define TILE(owner, member, most)                                                                 \
    (owner)->member = (int32_t)lowtri_multiple_field(fields, #member, (owner)->member, TILE_STEP, \
                                                     TILE_STEP, most)
#define BOOLEAN(owner, member) \
    (owner)->member = lowtri_boolean_field(fields, #member, (owner)->member)
#define OPTIONAL_BOOLEAN(owner, member, otherwise)                                 \
    (owner)->member = lowtri_has_field(fields, #member, true)                      \
                          ? lowtri_boolean_field(fields, #member, (owner)->member) \
                          : (otherwise)

/* Each is there only where it overrules the planner. */
static void method_fields(struct fields *fields, struct profile_entry *entry) {
    struct tiling *tiling = &entry->tiling;
    tiling->overrules_algorithm =
        lowtri_has_field(fields, "algorithm", tiling->overrules_algorithm);
    if (tiling->overrules_algorithm) {
        CHOICE(tiling, algorithm, lowtri_algorithm_names);
        WHOLE(entry, least_rows, 1, INT32_MAX);
        WHOLE(entry, most_rows, entry->least_rows, INT32_MAX);
    }
    tiling->overrules_engine = lowtri_has_field(fields, "engine", tiling->overrules_engine);
    if (tiling->overrules_engine) CHOICE(tiling, engine, lowtri_engine_names);
    if (lowtri_has_field(fields, "key_parts", tiling->key_parts > 0))
        WHOLE(tiling, key_parts, 1, MAX_KEY_PARTS);
    if (lowtri_has_field(fields, "job_heads", tiling->job_heads > 0))
        WHOLE(tiling, job_heads, 1, INT32_MAX);
}

/* Each is written for an entry that streams. Where one is missing, its first value stands. */
static void variant_fields(struct fields *fields, struct profile_entry *entry) {
    const bool streams =
        fields->writes && algorithm_for(&entry->tiling, &entry->problem)->streams_cache;
    uint8_t *picks = entry->tiling.variants.picks;
    for (int i = 0; i < VARIANT_COUNT; i++) {
        const struct variant_row *row = &variant_table[i];
        if (lowtri_has_field(fields, row->name, streams))
            picks[i] = (uint8_t)lowtri_listed_field(fields, row->name, picks[i], row->values);
    }
}

static void entry_fields(struct fields *fields, const struct usable_tiers *tiers,
                         struct profile_entry *entry) {
    const int revision =
        lowtri_whole_field(fields, "kernel_revision", LOWTRI_KERNEL_REVISION, 1, INT32_MAX);
    entry->is_stale = revision < OLDEST_PREFILL_REVISION || revision > LOWTRI_KERNEL_REVISION;
    if (entry->is_stale) return;
    WHOLE(entry, cores, 1, LOWTRI_MAX_THREADS);
    WHOLE(entry, pool_threads, 1, LOWTRI_MAX_THREADS);
    BOOLEAN(entry, isa_is_fixed);

    struct problem *problem = &entry->problem;
    TYPE(problem, query_type, FLOAT_TYPES);
    TYPE(problem, key_type, CACHE_TYPES);
    BOOLEAN(problem, allows_bf16_dot);
    /* lowtri 0.1.0 wrote only that one. Without bf16 inputs, it then meant `fast`. */
    const bool was_fast = problem->allows_bf16_dot &&
                          (problem->query_type != LOWTRI_BF16 || problem->key_type != LOWTRI_BF16);
    OPTIONAL_BOOLEAN(problem, allows_int16_dot, was_fast);
    OPTIONAL_BOOLEAN(problem, allows_int8_dot, was_fast);
    WHOLE(problem, width, 1, LOWTRI_MAX_WIDTH);
    WHOLE(problem, value_width, 1, LOWTRI_MAX_WIDTH);
    WHOLE(problem, kv_heads, 1, INT32_MAX);
    WHOLE(problem, group, 1, INT32_MAX);
    WHOLE(problem, queries, 1, LOWTRI_MAX_TOKENS);
    WHOLE(problem, keys, 1, LOWTRI_MAX_TOKENS);

    static const char *const placements[] = {
        [PLACEMENT_SPREAD] = "spread", [PLACEMENT_COMPACT] = "compact"};
    struct tiling *tiling = &entry->tiling;
    tiling->kernels = tier_field(fields, tiers, tiling->kernels);
    TILE(tiling, query_tile, MAX_QUERY_TILE);
    TILE(tiling, key_tile, MAX_KEY_TILE);
    tiling->prefetch =
        lowtri_whole_field(fields, "prefetch", tiling->prefetch, 0, MOST_STORED_PREFETCH) != 0;
    WHOLE(tiling, threads, 0, entry->pool_threads);
    CHOICE(tiling, placement, placements);
    method_fields(fields, entry);
    variant_fields(fields, entry);
    /* An algorithm that overrules was timed against the stream. */
    if (revision < LOWTRI_KERNEL_REVISION && fields->status == LOWTRI_OK)
        entry->is_stale =
            tiling->overrules_algorithm || algorithm_for(tiling, problem)->streams_cache;
}

/* Returns the list of entries, or NULL after a failure. */
static json_object *profile_fields(struct fields *fields, const struct usable_tiers *tiers,
                                   const struct identity *identity) {
    lowtri_version_field(fields, PROFILE_FORMAT_VERSION);
    struct fields machine = {.object = lowtri_nested_field(fields, "machine", json_type_object),
                             .writes = fields->writes,
                             .prefix = "it is from another machine: ",
                             .error = fields->error};
    if (fields->status != LOWTRI_OK) return NULL;
    for (int i = 0; i < IDENTITY_FACTS; i++)
        lowtri_choice_field(&machine, identity->facts[i].name, 0,
                            &(const char *){identity->facts[i].value}, 1);
    /* The format has the best tier here. It says nothing of the hardware, so it is never read. */
    if (fields->writes) tier_field(&machine, tiers, tiers->kernels[0]);
    fields->status = machine.status;
    return lowtri_nested_field(fields, "entries", json_type_array);
}

lowtri_status lowtri_profile_decode(json_object *profile, const struct identity *identity,
                                    struct profile_entries *entries, lowtri_error *error) {
    *entries = (struct profile_entries){0};
    const struct usable_tiers tiers = usable_tiers();
    struct fields fields = {.object = profile, .error = error};
    json_object *list = profile_fields(&fields, &tiers, identity);
    TRY(fields.status);

    const int count = (int)json_object_array_length(list);
    struct profile_entry *items = calloc((size_t)count + 1, sizeof *items);
    if (!items) return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for its entries");
    for (int i = 0; i < count && fields.status == LOWTRI_OK; i++) {
        fields.object = json_object_array_get_idx(list, (size_t)i);
        (void)snprintf(fields.prefix, sizeof fields.prefix, "entries[%d].", i);
        entry_fields(&fields, &tiers, &items[i]);
        items[i].tiling.entry = i + 1;
    }
    if (fields.status == LOWTRI_OK)
        *entries = (struct profile_entries){items, count};
    else
        free(items);
    return fields.status;
}

json_object *lowtri_encode_empty_profile(const struct identity *identity) {
    const struct usable_tiers tiers = usable_tiers();
    struct fields fields = {.object = json_object_new_object(), .writes = true};
    profile_fields(&fields, &tiers, identity);
    return lowtri_finish_fields(&fields);
}

json_object *lowtri_encode_entry(const struct profile_entry *entry) {
    const struct usable_tiers tiers = usable_tiers();
    struct fields fields = {.object = json_object_new_object(), .writes = true};
    struct profile_entry copy = *entry;
    entry_fields(&fields, &tiers, &copy);
    return lowtri_finish_fields(&fields);
}
