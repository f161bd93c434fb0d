#include "dispatch/profile/format.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/error.h"
#include "dispatch/machine/tiers.h"
#include "dispatch/profile/json_file.h"

const char *const lowtri_placement_names[2] = {"spread", "compact"};
static const char *const type_names[] = {"f32", "f16", "bf16", "q8_0", "q4_0", "fp8"};

struct identity lowtri_identify(const struct topology *topology) {
    const struct kernel_set *usable[MAX_KERNEL_SETS];
    lowtri_usable_kernels(usable);
    struct identity identity = {
        {{"cpu", ""}, {"model", ""}, {"caches", ""}, {"core_kinds", ""}, {"isa", ""}}};
    const size_t room = sizeof identity.facts[0].value;
    (void)snprintf(identity.facts[0].value, room, "%s", topology->cpu_name);
    (void)snprintf(identity.facts[1].value, room, "%s", topology->cpu_model);
    (void)snprintf(identity.facts[2].value, room,
                   "L1 %" PRId64 " KiB, L2 %" PRId64 " KiB, L3 %" PRId64 " KiB",
                   topology->l1_bytes >> 10, topology->l2_bytes >> 10, topology->l3_bytes >> 10);
    (void)snprintf(identity.facts[3].value, room, "%d", topology->core_kinds);
    (void)snprintf(identity.facts[4].value, room, "%s", usable[0]->name);
    return identity;
}

/* Reads the fields of one object. After a failure it gives zeros, and keeps the first message. */
struct reader {
    json_object *object;
    char prefix[32];
    lowtri_status status;
    lowtri_error *error;
};

/* Quotes the value as JSON, which escapes control characters, and cuts it between characters. */
static void reject(struct reader *reader, const char *name, const char *expected) {
    if (reader->status != LOWTRI_OK) return;
    json_object *value = NULL;
    const char *found = json_object_object_get_ex(reader->object, name, &value)
                            ? json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE)
                            : "missing";
    if (!found) found = "wrong";
    int length = (int)strnlen(found, 64);
    while (length > 0 && (found[length] & 0xc0) == 0x80) length--;
    reader->status = REFUSE(reader->error, "%s%s is %.*s; expected %s", reader->prefix, name,
                            length, found, expected);
}

static json_object *field(struct reader *reader, const char *name, json_type type,
                          const char *expected) {
    json_object *value = json_object_object_get(reader->object, name);
    if (!json_object_is_type(value, type)) reject(reader, name, expected);
    return reader->status == LOWTRI_OK ? value : NULL;
}

/* json-c saturates integers that are too large, so they fall outside any range given here. */
static int32_t multiple(struct reader *reader, const char *name, int32_t step, int32_t least,
                        int32_t most) {
    json_object *value = json_object_object_get(reader->object, name);
    const int64_t number = json_object_get_int64(value);
    if (json_object_is_type(value, json_type_int) && least <= number && number <= most &&
        number % step == 0)
        return (int32_t)number;
    char expected[80];
    if (step > 1)
        (void)snprintf(expected, sizeof expected, "a multiple of %d from %d to %d", step, least,
                       most);
    else
        (void)snprintf(expected, sizeof expected, "a whole number from %d to %d", least, most);
    reject(reader, name, expected);
    return 0;
}

static int32_t integer(struct reader *reader, const char *name, int32_t least, int32_t most) {
    return multiple(reader, name, 1, least, most);
}

static bool boolean(struct reader *reader, const char *name) {
    return json_object_get_boolean(field(reader, name, json_type_boolean, "true or false"));
}

/* The index of the field's value among `words`. */
static int word(struct reader *reader, const char *name, const char *const *words, int count) {
    json_object *value = json_object_object_get(reader->object, name);
    for (int i = 0; i < count && json_object_is_type(value, json_type_string); i++) {
        if ((size_t)json_object_get_string_len(value) == strlen(words[i]) &&
            strcmp(json_object_get_string(value), words[i]) == 0)
            return i;
    }
    char expected[160] = "";
    for (int i = 0; i < count; i++) {
        const size_t used = strlen(expected);
        const char *before = i == 0 ? "" : i + 1 < count ? ", " : " or ";
        (void)snprintf(expected + used, sizeof expected - used, "%s\"%s\"", before, words[i]);
    }
    reject(reader, name, expected);
    return 0;
}

struct usable_isas {
    const struct kernel_set *kernels[MAX_KERNEL_SETS];
    const char *names[MAX_KERNEL_SETS];
    int count;
};

static void read_entry(struct reader *reader, const struct usable_isas *isas,
                       struct profile_entry *entry) {
    entry->is_stale = integer(reader, "kernel_revision", 1, INT32_MAX) != LOWTRI_KERNEL_REVISION;
    if (entry->is_stale) return;
    entry->cores = integer(reader, "cores", 1, LOWTRI_MAX_THREADS);
    entry->pool_threads = integer(reader, "pool_threads", 1, LOWTRI_MAX_THREADS);
    entry->isa_is_fixed = boolean(reader, "isa_is_fixed");

    struct problem *problem = &entry->problem;
    problem->query_type = (lowtri_type)word(reader, "query_type", type_names, LOWTRI_BF16 + 1);
    problem->key_type = (lowtri_type)word(reader, "key_type", type_names, LOWTRI_FP8 + 1);
    problem->allows_bf16_dot = boolean(reader, "allows_bf16_dot");
    problem->width = integer(reader, "width", 1, LOWTRI_MAX_WIDTH);
    problem->value_width = integer(reader, "value_width", 1, LOWTRI_MAX_WIDTH);
    problem->kv_heads = integer(reader, "kv_heads", 1, INT32_MAX);
    problem->group = integer(reader, "group", 1, INT32_MAX);
    problem->queries = integer(reader, "queries", 1, LOWTRI_MAX_TOKENS);
    problem->keys = integer(reader, "keys", 1, LOWTRI_MAX_TOKENS);

    struct tiling *tiling = &entry->tiling;
    tiling->kernels = isas->kernels[word(reader, "isa", isas->names, isas->count)];
    tiling->query_tile = multiple(reader, "query_tile", TILE_STEP, TILE_STEP, MAX_QUERY_TILE);
    tiling->key_tile = multiple(reader, "key_tile", TILE_STEP, TILE_STEP, MAX_KEY_TILE);
    tiling->prefetch = integer(reader, "prefetch", 0, MAX_PREFETCH);
    tiling->threads = integer(reader, "threads", 0, entry->pool_threads);
    tiling->placement = (enum placement)word(reader, "placement", lowtri_placement_names, 2);
}

static lowtri_status check_origin(json_object *profile, const struct identity *identity,
                                  lowtri_error *error) {
    struct reader top = {.object = profile, .error = error};
    const int version = integer(&top, "format_version", 1, INT32_MAX);
    if (version > PROFILE_FORMAT_VERSION)
        return REFUSE(error,
                      "it is from a newer lowtri: format_version is %d, and this one reads %d",
                      version, PROFILE_FORMAT_VERSION);
    struct reader machine = {.object = field(&top, "machine", json_type_object, "an object"),
                             .prefix = "it is from another machine: ",
                             .error = error};
    TRY(top.status);
    for (int i = 0; i < IDENTITY_FACTS; i++)
        word(&machine, identity->facts[i].name, &(const char *){identity->facts[i].value}, 1);
    return machine.status;
}

lowtri_status lowtri_profile_decode(json_object *profile, const struct identity *identity,
                                    struct profile_entries *entries, lowtri_error *error) {
    *entries = (struct profile_entries){0};
    TRY(check_origin(profile, identity, error));
    struct reader reader = {.object = profile, .error = error};
    json_object *list = field(&reader, "entries", json_type_array, "a list");
    TRY(reader.status);

    struct usable_isas isas;
    isas.count = lowtri_usable_kernels(isas.kernels);
    for (int i = 0; i < isas.count; i++) isas.names[i] = isas.kernels[i]->name;

    const int count = (int)json_object_array_length(list);
    struct profile_entry *items = calloc((size_t)count + 1, sizeof *items);
    if (!items) return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for its entries");
    for (int i = 0; i < count && reader.status == LOWTRI_OK; i++) {
        reader.object = json_object_array_get_idx(list, (size_t)i);
        (void)snprintf(reader.prefix, sizeof reader.prefix, "entries[%d].", i);
        read_entry(&reader, &isas, &items[i]);
    }
    if (reader.status == LOWTRI_OK)
        *entries = (struct profile_entries){items, count};
    else
        free(items);
    return reader.status;
}

lowtri_status lowtri_profile_parse(const char *text, size_t length, const struct identity *identity,
                                   struct profile_entries *entries, lowtri_error *error) {
    *entries = (struct profile_entries){0};
    json_object *profile = NULL;
    TRY(lowtri_json_parse(text, length, MAX_PROFILE_BYTES, &profile, error));
    const lowtri_status status = lowtri_profile_decode(profile, identity, entries, error);
    json_object_put(profile);
    return status;
}
