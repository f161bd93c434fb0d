#include "dispatch/profile/identity.h"

#include <inttypes.h>
#include <string.h>

#include "dispatch/os/environment.h"

struct identity lowtri_identify(const struct topology *topology) {
    struct identity identity = {{{"cpu", ""}, {"model", ""}, {"caches", ""}, {"core_kinds", ""}}};
    const size_t room = sizeof identity.facts[0].value;
    (void)snprintf(identity.facts[0].value, room, "%s", topology->cpu_name);
    (void)snprintf(identity.facts[1].value, room, "%s", topology->cpu_model);
    (void)snprintf(identity.facts[2].value, room,
                   "L1 %" PRId64 " KiB, L2 %" PRId64 " KiB, L3 %" PRId64 " KiB",
                   topology->l1_bytes >> 10, topology->l2_bytes >> 10, topology->l3_bytes >> 10);
    (void)snprintf(identity.facts[3].value, room, "%d", topology->core_kinds);
    return identity;
}

/* FNV-1a, over the text and its terminator. Changing it would orphan every stored profile. */
static uint64_t add_to_hash(uint64_t hash, const char *text) {
    do hash = (hash ^ (unsigned char)*text) * 0x100000001b3;
    while (*text++);
    return hash;
}

static bool name_file(const char *folder, uint64_t hash, char path[MAX_PATH_BYTES]) {
    return snprintf(path, MAX_PATH_BYTES, "%s" FOLDER_SEPARATOR "profile-%016" PRIx64 ".json",
                    folder, hash) < MAX_PATH_BYTES;
}

static bool exists(const char *path) {
    const enum file_kind kind = lowtri_file_kind(path);
    return kind == FILE_REGULAR || kind == FILE_SPECIAL;
}

bool lowtri_profile_path_in(const char *folder, const struct identity *identity,
                            char path[MAX_PATH_BYTES]) {
    /* lowtri 0.1.0 also hashed the name of its best tier. This list never grows. */
    static const char *const first_tiers[] = {"avx512bf16", "avx512", "avx2",
                                              "neonbf16",   "neon",   "portable"};
    uint64_t hash = 0xcbf29ce484222325;
    for (int i = 0; i < IDENTITY_FACTS; i++) hash = add_to_hash(hash, identity->facts[i].value);
    if (!name_file(folder, hash, path)) return false;
    for (size_t i = 0; !exists(path); i++) {
        if (i == sizeof first_tiers / sizeof *first_tiers) return name_file(folder, hash, path);
        name_file(folder, add_to_hash(hash, first_tiers[i]), path);
    }
    return true;
}

bool lowtri_user_profile_path(const struct identity *identity, char path[MAX_PATH_BYTES]) {
    char folder[MAX_PATH_BYTES];
    return lowtri_user_cache_folder(folder) && lowtri_profile_path_in(folder, identity, path);
}

void lowtri_locate_profile(const struct identity *identity, const char *system_folder,
                           char path[MAX_PATH_BYTES]) {
    if (lowtri_user_profile_path(identity, path) && exists(path)) return;
    lowtri_profile_path_in(system_folder, identity, path);
    if (exists(path) || lowtri_user_profile_path(identity, path)) return;
    lowtri_profile_path_in(system_folder, identity, path);
}
