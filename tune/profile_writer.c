#include "tune/profile_writer.h"

#include <errno.h>
#include <fcntl.h>
#include <json.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "dispatch/api/context.h"
#include "dispatch/error.h"

/* ---- JSON ------------------------------------------------------------------------------------ */

static bool supersedes(const struct profile_entry *entry, const struct profile_entry *old,
                       const struct profile_user *user) {
    return !old->is_stale && entry->cores == old->cores &&
           entry->pool_threads == old->pool_threads && entry->isa_is_fixed == old->isa_is_fixed &&
           (!entry->isa_is_fixed || entry->tiling.kernels == old->tiling.kernels) &&
           lowtri_is_same_class(user, &entry->problem, &old->problem);
}

/* Edits the document itself, so that whatever this version does not understand survives. Returns
 * its text, or NULL when memory is short. */
static const char *insert_entry(json_object *document, const struct profile_entries *old,
                                const struct profile_entry *entry,
                                const struct profile_user *user) {
    json_object *encoded = document ? lowtri_encode_entry(entry) : NULL;
    if (!encoded) return NULL;
    json_object *list = json_object_object_get(document, "entries");
    for (int i = old->count - 1; i >= 0; i--) {
        if (supersedes(entry, &old->items[i], user)) json_object_array_del_idx(list, (size_t)i, 1);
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
    char draft[MAX_PATH_BYTES + sizeof ".new"];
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
    const struct identity identity = lowtri_identify(lowtri_context_topology(context));
    json_object *document = NULL;
    TRY(lowtri_load_profile(profile, &identity, &document, error));
    if (profile->status == PROFILE_REJECTED)
        return REFUSE(error, "will not overwrite a rejected profile: %s", profile->reason.message);
    if (!document) document = lowtri_encode_empty_profile(&identity);

    const char *text =
        insert_entry(document, &profile->entries, entry, lowtri_context_settings(context));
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
    if (!realpath(path, profile.path)) (void)snprintf(profile.path, MAX_PATH_BYTES, "%s", path);
    make_folders(profile.path);

    /* The lock is a file of its own, because renaming changes which file the profile is. */
    char lock_path[MAX_PATH_BYTES + sizeof ".lock"];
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
