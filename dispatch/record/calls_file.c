#include "dispatch/record/calls_file.h"

#include <stdlib.h>

#include "dispatch/error.h"
#include "dispatch/os/writing.h"
#include "dispatch/profile/fields.h"
#include "dispatch/profile/json_file.h"
#include "dispatch/profile/names.h"
#include "kernels/contract/formats.h"

#define TOTAL(owner, member, least, most) \
    (owner)->member = lowtri_multiple_field(fields, #member, (owner)->member, 1, least, most)

static void kind_fields(struct fields *fields, struct call_kind *kind) {
    static const char *const layouts[] = {
        [LOWTRI_HEAD_MAJOR] = "head_major", [LOWTRI_TOKEN_MAJOR] = "token_major"};
#define TRAIT_NAME(id, name) name,
    static const char *const traits[] = {FOR_EACH_CALL_TRAIT(TRAIT_NAME)};
    WHOLE(kind, heads, 1, INT32_MAX);
    WHOLE(kind, kv_heads, 1, kind->heads);
    WHOLE(kind, width, 1, LOWTRI_MAX_WIDTH);
    WHOLE(kind, value_width, 1, LOWTRI_MAX_WIDTH);
    TYPE(kind, query_type, FLOAT_TYPES);
    TYPE(kind, key_type, CACHE_TYPES);
    TYPE(kind, value_type, CACHE_TYPES);
    CHOICE(kind, precision, lowtri_precision_names);
    CHOICE(kind, query_layout, layouts);
    CHOICE(kind, cache_layout, layouts);

    /* The first choice is for no mask, and the others are types. */
    const char *masks[1 + TYPE_COUNT] = {"none"};
    for (int type = 0; type < TYPE_COUNT; type++)
        masks[1 + type] = names_of_types(FLOAT_TYPES | BOOL_TYPE).names[type];
    kind->mask_type =
        NO_DENSE_MASK + lowtri_choice_field(fields, "mask_type", kind->mask_type - NO_DENSE_MASK,
                                            masks, 1 + TYPE_COUNT);
    WHOLE(kind, window, 0, LOWTRI_MAX_TOKENS);
    WHOLE(kind, chunk, 0, LOWTRI_MAX_TOKENS);
    if (lowtri_has_field(fields, "top_k", kind->top_k)) WHOLE(kind, top_k, 0, LOWTRI_MAX_TOKENS);
    kind->traits = lowtri_set_field(fields, "traits", kind->traits, traits, CALL_TRAIT_COUNT);
    WHOLE(kind, threads, 1, LOWTRI_MAX_THREADS);
    CHOICE(kind, algorithm, lowtri_algorithm_names);
}

static void tally_fields(struct fields *fields, struct call_tally *tally) {
    WHOLE(tally, batch, 1, INT32_MAX);
    WHOLE(tally, queries, 1, LOWTRI_MAX_TOKENS);
    WHOLE(tally, keys, 1, LOWTRI_MAX_TOKENS);
    kind_fields(fields, &tally->kind);
    TOTAL(tally, sequences, 1, MAX_TOTAL);
    TOTAL(tally, pairs, 1, MAX_TOTAL);
    TOTAL(tally, nanoseconds, 1, MAX_TOTAL);
    TOTAL(tally, tuned_nanoseconds, 0, tally->nanoseconds);
}

/* Returns the list of tallies, or NULL after a failure. */
static json_object *summary_fields(struct fields *fields, struct call_summary *summary) {
    lowtri_version_field(fields, CALLS_FORMAT_VERSION);
    TOTAL(summary, call_count, 0, MAX_TOTAL);
    TOTAL(summary, unlisted_nanoseconds, 0, MAX_TOTAL);
    return lowtri_nested_field(fields, "calls", json_type_array);
}

lowtri_status lowtri_decode_calls(json_object *file, struct call_summary *summary,
                                  lowtri_error *error) {
    *summary = (struct call_summary){0};
    if (!json_object_object_get_ex(file, "calls", NULL))
        return REFUSE(error, "it has no \"calls\", so LOWTRI_RECORD did not write it");
    struct fields fields = {.object = file, .error = error};
    json_object *list = summary_fields(&fields, summary);
    TRY(fields.status);
    const size_t count = json_object_array_length(list);
    if (count > MAX_TALLIES)
        return REFUSE(error, "calls has %zu items; expected at most %d", count, MAX_TALLIES);
    for (int i = 0; i < (int)count && fields.status == LOWTRI_OK; i++) {
        fields.object = json_object_array_get_idx(list, (size_t)i);
        (void)snprintf(fields.prefix, sizeof fields.prefix, "calls[%d].", i);
        tally_fields(&fields, &summary->tallies[summary->count++]);
    }
    return fields.status;
}

lowtri_status lowtri_read_calls(const char *path, struct call_summary *summary,
                                lowtri_error *error) {
    json_object *file = NULL;
    TRY(lowtri_json_read(path, MAX_CALLS_BYTES, &file, error));
    const lowtri_status status = lowtri_decode_calls(file, summary, error);
    json_object_put(file);
    return status;
}

/* NULL when memory is short. */
static json_object *encode(struct call_summary *summary) {
    struct fields file = {.object = json_object_new_object(), .writes = true};
    json_object *list = summary_fields(&file, summary);
    for (int i = 0; list && i < summary->count; i++) {
        struct fields item = {.object = json_object_new_object(), .writes = true};
        tally_fields(&item, &summary->tallies[i]);
        lowtri_append_item(&file, list, lowtri_finish_fields(&item));
    }
    return lowtri_finish_fields(&file);
}

/* Such as mktemp leaves. */
static bool is_empty_file(const char *path) {
    FILE *file = lowtri_open_to_read(path);
    if (!file) return false;
    const bool has_nothing = fgetc(file) == EOF && !ferror(file);
    (void)fclose(file);
    return has_nothing;
}

static lowtri_status read_if_begun(const char *path, struct call_summary *summary,
                                   lowtri_error *error) {
    if (lowtri_file_kind(path) == FILE_MISSING || is_empty_file(path)) return LOWTRI_OK;
    return lowtri_read_calls(path, summary, error);
}

static lowtri_status update(const char *path, struct call_summary *summary,
                            const struct call_summary *more, lowtri_error *error) {
    TRY(read_if_begun(path, summary, error));
    lowtri_add_summary(summary, more);
    lowtri_sort_costliest_first(summary);
    json_object *file = encode(summary);
    const lowtri_status status = lowtri_json_write(path, file, MAX_CALLS_BYTES, error);
    json_object_put(file);
    return status;
}

lowtri_status lowtri_add_to_calls_file(const char *path, const struct call_summary *more,
                                       lowtri_error *error) {
    /* Through a symbolic link, the file that it names is replaced, and not the link. */
    char target[MAX_PATH_BYTES];
    lowtri_follow_links(path, target);
    if (lowtri_file_kind(target) == FILE_SPECIAL) return REFUSE(error, "it is not a regular file");
    int lock = 0;
    TRY(lowtri_lock(target, &lock, error));
    struct call_summary *summary = calloc(1, sizeof *summary);
    const lowtri_status status =
        summary ? update(target, summary, more, error)
                : lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory to read it");
    free(summary);
    lowtri_unlock(lock);
    return status;
}
