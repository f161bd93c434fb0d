#include "tune/profile_writer.h"

#include <stdlib.h>

#include "dispatch/api/context.h"
#include "dispatch/error.h"
#include "dispatch/os/writing.h"
#include "dispatch/profile/json_file.h"

static bool supersedes(const struct profile_entry *entry, const struct profile_entry *old,
                       const struct profile_user *user) {
    return !old->is_stale && entry->cores == old->cores &&
           entry->pool_threads == old->pool_threads && entry->isa_is_fixed == old->isa_is_fixed &&
           (!entry->isa_is_fixed || entry->tiling.kernels == old->tiling.kernels) &&
           lowtri_is_same_class(user, &entry->problem, &old->problem);
}

/* Edits the document itself, so that whatever this version does not understand survives. False when
 * memory is short. */
static bool insert_entry(json_object *document, const struct profile_entries *old,
                         const struct profile_entry *entry, const struct profile_user *user) {
    json_object *encoded = document ? lowtri_encode_entry(entry) : NULL;
    if (!encoded) return false;
    json_object *list = json_object_object_get(document, "entries");
    for (int i = old->count - 1; i >= 0; i--) {
        if (supersedes(entry, &old->items[i], user)) json_object_array_del_idx(list, (size_t)i, 1);
    }
    if (json_object_array_add(list, encoded) == 0) return true;
    json_object_put(encoded);
    return false;
}

static lowtri_status update(const lowtri_context *context, struct profile *profile,
                            const struct profile_entry *entry, lowtri_error *error) {
    const struct identity identity = lowtri_identify(lowtri_context_topology(context));
    json_object *document = NULL;
    TRY(lowtri_load_profile(profile, &identity, &document, error));
    if (profile->status == PROFILE_REJECTED)
        return REFUSE(error, "will not overwrite a rejected profile: %s", profile->reason.message);
    if (!document) document = lowtri_encode_empty_profile(&identity);

    const bool is_inserted =
        insert_entry(document, &profile->entries, entry, lowtri_context_settings(context));
    const lowtri_status status =
        lowtri_json_write(profile->path, is_inserted ? document : NULL, MAX_PROFILE_BYTES, error);
    json_object_put(document);
    free(profile->entries.items);
    return status;
}

lowtri_status lowtri_record_entry(const lowtri_context *context, const char *path,
                                  const struct profile_entry *entry, lowtri_error *error) {
    /* Through a symbolic link, the file that it names is replaced, and not the link. */
    struct profile profile;
    lowtri_follow_links(path, profile.path);
    TRY(lowtri_make_parents(profile.path, error));
    int lock = 0;
    TRY(lowtri_lock(profile.path, &lock, error));
    const lowtri_status status = entry
                                     ? update(context, &profile, entry, error)
                                     : lowtri_check_writable(profile.path, DRAFT_UNDER_LOCK, error);
    lowtri_unlock(lock);
    return status;
}
