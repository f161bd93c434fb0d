/* Finding the keys that several sequences share, so that they are read once for all of them. */
#ifndef LOWTRI_DISPATCH_PLAN_SHARING_H
#define LOWTRI_DISPATCH_PLAN_SHARING_H

#include "dispatch/validate/call.h"

enum {
    SHARING_WINDOW = 256,   /* sequences are compared within runs of this many */
    MOST_SHARING_ROWS = 31, /* with more, a sequence spends little of its time on reading */
};

/* Sequences whose caches are the same memory over `keys`. */
struct sharers {
    struct range keys;
    int64_t count;
    int32_t members[SHARING_WINDOW]; /* in rising order */
};

/* Goes through a batch, and gives each sequence once. */
struct sharer_search {
    const struct call *call;
    int64_t next;
    struct range window;
    struct span {
        int32_t begin, end;
    } spans[SHARING_WINDOW]; /* the keys that each could share */
    bool is_given[SHARING_WINDOW];
};

bool lowtri_may_share_keys(const struct call *call);

static inline void start_sharer_search(struct sharer_search *search, const struct call *call) {
    search->call = call;
    search->next = 0;
    search->window = (struct range){0};
}

/* The next sequence with all that share its keys, or alone. False when none is left. */
bool lowtri_next_sharers(struct sharer_search *search, struct sharers *sharers);

#endif
