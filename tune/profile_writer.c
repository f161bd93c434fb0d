#include "tune/profile_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dispatch/api/context_state.h"
#include "dispatch/error.h"
#include "measure/shape.h"

/* ---- JSON ------------------------------------------------------------------------------------ */

struct member {
    const char *name;
    json_object *value;
};

/* Takes the values over. NULL if memory ran short for it or for any of them. */
static json_object *object_of(const struct member *members, size_t count) {
    json_object *object = json_object_new_object();
    for (size_t i = 0; i < count; i++) {
        if (object && members[i].value &&
            json_object_object_add(object, members[i].name, members[i].value) == 0)
            continue;
        json_object_put(members[i].value);
        json_object_put(object);
        object = NULL;
    }
    return object;
}

static json_object *encode_empty_profile(const struct identity *identity) {
    struct member facts[IDENTITY_FACTS];
    for (int i = 0; i < IDENTITY_FACTS; i++)
        facts[i] = (struct member){identity->facts[i].name,
                                   json_object_new_string(identity->facts[i].value)};
    const struct member members[] = {
        {"format_version", json_object_new_int(PROFILE_FORMAT_VERSION)},
        {"machine", object_of(facts, IDENTITY_FACTS)},
        {"entries", json_object_new_array()},
    };
    return object_of(members, sizeof members / sizeof *members);
}

static json_object *encode_entry(const struct profile_entry *entry) {
    const struct problem *problem = &entry->problem;
    const struct tiling *tiling = &entry->tiling;
    const struct member members[] = {
        {"kernel_revision", json_object_new_int(LOWTRI_KERNEL_REVISION)},
        {"cores", json_object_new_int(entry->cores)},
        {"pool_threads", json_object_new_int(entry->pool_threads)},
        {"isa_is_fixed", json_object_new_boolean(entry->isa_is_fixed)},
        {"query_type", json_object_new_string(lowtri_shape_type_name(problem->query_type))},
        {"key_type", json_object_new_string(lowtri_shape_type_name(problem->key_type))},
        {"allows_bf16_dot", json_object_new_boolean(problem->allows_bf16_dot)},
        {"width", json_object_new_int(problem->width)},
        {"value_width", json_object_new_int(problem->value_width)},
        {"kv_heads", json_object_new_int64(problem->kv_heads)},
        {"group", json_object_new_int64(problem->group)},
        {"queries", json_object_new_int64(problem->queries)},
        {"keys", json_object_new_int64(problem->keys)},
        {"isa", json_object_new_string(tiling->kernels->name)},
        {"query_tile", json_object_new_int(tiling->query_tile)},
        {"key_tile", json_object_new_int(tiling->key_tile)},
        {"prefetch", json_object_new_int(tiling->prefetch)},
        {"threads", json_object_new_int(tiling->threads)},
        {"placement", json_object_new_string(lowtri_placement_names[tiling->placement])},
    };
    return object_of(members, sizeof members / sizeof *members);
}

static bool supersedes(const struct profile_entry *entry, const struct profile_entry *old,
                       int decode_rows) {
    return !old->is_stale && entry->cores == old->cores &&
           entry->pool_threads == old->pool_threads && entry->isa_is_fixed == old->isa_is_fixed &&
           (!entry->isa_is_fixed || entry->tiling.kernels == old->tiling.kernels) &&
           lowtri_is_same_class(&entry->problem, &old->problem, decode_rows);
}

/* Edits the document itself, so that whatever this version does not understand survives. Returns
 * its text, or NULL when memory is short. */
static const char *insert_entry(json_object *document, const struct profile_entries *old,
                                const struct profile_entry *entry, int decode_rows) {
    json_object *encoded = document ? encode_entry(entry) : NULL;
    if (!encoded) return NULL;
    json_object *list = json_object_object_get(document, "entries");
    for (int i = old->count - 1; i >= 0; i--) {
        if (supersedes(entry, &old->items[i], decode_rows))
            json_object_array_del_idx(list, (size_t)i, 1);
    }
    if (json_object_array_add(list, encoded) != 0) {
        json_object_put(encoded);
        return NULL;
    }
    return json_object_to_json_string_ext(document, JSON_C_TO_STRING_PRETTY |
                                                        JSON_C_TO_STRING_SPACED |
                                                        JSON_C_TO_STRING_NOSLASHESCAPE);
}

/* ---- Files ----------------------------------------------------------------------------------- */

static lowtri_status cannot(const char *verb, const char *path, lowtri_error *error) {
    return REFUSE(error, "cannot %s %.160s: %s", verb, path, strerror(errno));
}

/* A failure here shows when the lock is opened. */
static void make_folders(char *path) {
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0777);
        *slash = '/';
    }
}

/* The lock makes the draft's name ours, so a killed writer leaves at most one behind. */
static lowtri_status replace_file(const char *path, const char *text, lowtri_error *error) {
    char draft[PATH_MAX + sizeof ".new"];
    (void)snprintf(draft, sizeof draft, "%s.new", path);
    unlink(draft);
    FILE *file = fopen(draft, "wxe");
    if (!file) return cannot("write", path, error);
    struct stat old;
    if (stat(path, &old) == 0) fchmod(fileno(file), old.st_mode & 0777);

    lowtri_status status = LOWTRI_OK;
    if (fprintf(file, "%s\n", text) < 0 || fflush(file) != 0 || fsync(fileno(file)) != 0)
        status = cannot("write", path, error);
    if (fclose(file) != 0 && status == LOWTRI_OK) status = cannot("write", path, error);
    if (status == LOWTRI_OK && rename(draft, path) != 0) status = cannot("replace", path, error);
    if (status != LOWTRI_OK) unlink(draft);
    return status;
}

static lowtri_status update(const lowtri_context *context, struct profile *profile,
                            const struct profile_entry *entry, lowtri_error *error) {
    const struct identity identity = lowtri_identify(&context->topology);
    json_object *document = NULL;
    TRY(lowtri_load_profile(profile, &identity, &document, error));
    if (profile->status == PROFILE_REJECTED)
        return REFUSE(error, "will not overwrite a rejected profile: %s", profile->reason.message);
    if (!document) document = encode_empty_profile(&identity);

    const char *text =
        insert_entry(document, &profile->entries, entry, context->kernels->decode_rows);
    lowtri_status status;
    if (!text)
        status = lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory to write the profile");
    else if (strlen(text) >= MAX_PROFILE_BYTES)
        status = REFUSE(error, "the profile would pass 1 MiB; remove entries, or use --profile");
    else
        status = replace_file(profile->path, text, error);
    json_object_put(document);
    free(profile->entries.items);
    return status;
}

lowtri_status lowtri_record_entry(const lowtri_context *context, const char *path,
                                  const struct profile_entry *entry, lowtri_error *error) {
    /* Through a symbolic link, the file that it names is replaced, and not the link. */
    struct profile profile;
    if (!realpath(path, profile.path)) (void)snprintf(profile.path, PATH_MAX, "%s", path);
    make_folders(profile.path);

    /* The lock is a file of its own, because renaming changes which file the profile is. */
    char lock_path[PATH_MAX + sizeof ".lock"];
    (void)snprintf(lock_path, sizeof lock_path, "%s.lock", profile.path);
    const int lock = open(lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (lock < 0) return cannot("write", lock_path, error);
    lowtri_status status = LOWTRI_OK;
    if (entry)
        status = flock(lock, LOCK_EX) == 0 ? update(context, &profile, entry, error)
                                           : cannot("lock", lock_path, error);
    close(lock);
    return status;
}
