/* What every system does alike. */
#include "dispatch/os/writing.h"

#include <string.h>

#include "dispatch/error.h"
#include "dispatch/os/thread.h"

/* A long path is cut, so that the cause always fits the message. */
lowtri_status lowtri_cannot(const char *verb, const char *path, int cause, lowtri_error *error) {
    return REFUSE(error, "cannot %s %.160s: %s", verb, path, strerror(cause));
}

void lowtri_name_draft(struct draft *draft, const char *target, enum draft_name name) {
    draft->target = target;
    if (name == DRAFT_UNDER_LOCK)
        (void)snprintf(draft->path, sizeof draft->path, "%s.new", target);
    else
        (void)snprintf(draft->path, sizeof draft->path, "%s.%d", target, lowtri_process_id());
}

lowtri_status lowtri_check_writable(const char *target, enum draft_name name, lowtri_error *error) {
    struct draft draft;
    TRY(lowtri_write_draft(target, "\n", name, &draft, error));
    lowtri_discard_draft(&draft);
    return LOWTRI_OK;
}
