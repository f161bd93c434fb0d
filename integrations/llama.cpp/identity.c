#include "identity.h"

#include <stdio.h>

/* ggml abbreviates its commit, and may append "-dirty" to it or "-dev" to its version. */
static bool same_version(const char *running, const char *built) {
    size_t length = strcspn(running, "-");
    return length == strlen(built) && strncmp(running, built, length) == 0;
}

static bool same_commit(const char *running, const char *built) {
    size_t length = strcspn(running, "-");
    return length > 0 && strncmp(running, built, length) == 0;
}

/* The structs that ggml passes are private, and change while its API version stays put. */
bool lowtri_ggml_is_expected(const struct ggml_host *host, struct ggml_identity identity,
                             lowtri_error *error) {
    const char *version = identity.version ? identity.version() : "unknown";
    const char *commit = identity.commit ? identity.commit() : "unknown";
    if (host->barrier && host->type_name && identity.op_name &&
        same_version(version, LOWTRI_GGML_VERSION) && same_commit(commit, LOWTRI_GGML_COMMIT) &&
        strcmp(identity.op_name(GGML_OP_FLASH_ATTN_EXT), "FLASH_ATTN_EXT") == 0)
        return true;
    (void)snprintf(error->message, sizeof error->message,
                   "it was built against ggml %s (commit %.9s), but this is ggml %s (commit %s)",
                   LOWTRI_GGML_VERSION, LOWTRI_GGML_COMMIT, version, commit);
    return false;
}
