/* The KV heads that several workers share in the backward pass.
 *
 * Each of their strips is a task, which leaves its share of dK and dV in a slot. A round fills the
 * slots, and then folds them, a tile of keys to a task. So memory follows the number of workers. */
#ifndef LOWTRI_DISPATCH_PLAN_ROUNDS_H
#define LOWTRI_DISPATCH_PLAN_ROUNDS_H

#include "dispatch/plan/sequence_plan.h"

struct strip_task {
    int64_t sequence, kv_head, slot;
    struct range rows;
    int64_t pairs;
    bool continues; /* its slot holds the head's earlier strips */
    bool is_large;  /* its head outlasts a round, as a worker has room for one slot */
};

/* Of the slots that one head has in one round. */
struct fold {
    int64_t sequence, kv_head;
    struct range slots;
    bool ends_head, is_large;
};

struct round {
    struct range strips, folds;
};

/* Without its arrays, this only counts. */
struct rounds {
    bool has_large_slots;
    int64_t slot_room, next_slot, slot_count;
    int64_t strip_count, fold_count, count;
    struct key_sums *slots;
    struct strip_task *strips;
    struct fold *folds;
    struct round *all;
};

struct rounds lowtri_start_rounds(const struct call *call, int64_t workers);

/* Deals out the strips of the sequence's heads that do not run whole. */
void lowtri_deal_heads(struct rounds *rounds, const struct call *call,
                       const struct sequence_plan *plan);

/* After all have been counted, this takes their memory and deals them again into it. */
void lowtri_fill_rounds(struct rounds *rounds, const struct call *call,
                        const struct sequence_plan *sequences, struct arena *arena);

static inline int64_t tasks_per_fold(const struct call *call) {
    return divide_up(call->most_keys, BACKWARD_KEY_TILE);
}

void lowtri_run_strip(const lowtri_plan *plan, int64_t task, void *scratch);
void lowtri_run_fold(const lowtri_plan *plan, int64_t task, void *scratch);

#endif
