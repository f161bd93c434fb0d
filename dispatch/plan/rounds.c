#include "dispatch/plan/rounds.h"

#include <stdlib.h>

#include "dispatch/plan/strips.h"

/* For each worker. A round ends with some of them idle, so it should hold many strips. */
enum { MOST_SLOTS = 32, SLOT_BYTES = 16 << 20 };

struct rounds lowtri_start_rounds(const struct call *call, int64_t workers) {
    struct arena slot = {0};
    lay_out_key_sums(&call->cache, call->most_keys, &slot);
    const int64_t each = clamp64(SLOT_BYTES / max64((int64_t)slot.used, 1), 1, MOST_SLOTS);
    return (struct rounds){.has_large_slots = each == 1, .slot_room = workers * each};
}

static void open_round(struct rounds *rounds) {
    if (rounds->all)
        rounds->all[rounds->count] = (struct round){{rounds->strip_count, rounds->strip_count},
                                                    {rounds->fold_count, rounds->fold_count}};
    rounds->count++;
    rounds->next_slot = 0;
}

static void add_strip(struct rounds *rounds, struct strip_task strip) {
    strip.slot = rounds->next_slot++;
    rounds->slot_count = max64(rounds->slot_count, rounds->next_slot);
    if (rounds->all) rounds->strips[rounds->all[rounds->count - 1].strips.end++] = strip;
    rounds->strip_count++;
}

static void add_fold(struct rounds *rounds, struct fold fold) {
    fold.slots.end = rounds->next_slot;
    if (rounds->all) rounds->folds[rounds->all[rounds->count - 1].folds.end++] = fold;
    rounds->fold_count++;
}

/* A head that outlasts a round starts one, so that its sums so far stay in the first slot. */
static void deal_head(struct rounds *rounds, const struct call *call,
                      const struct sequence_plan *plan, int64_t kv_head, int64_t strip_count) {
    if (!rounds->count ||
        (rounds->next_slot && rounds->next_slot + strip_count > rounds->slot_room))
        open_round(rounds);
    struct fold fold = {plan->sequence.index, kv_head, .slots.begin = rounds->next_slot,
                        .is_large = rounds->has_large_slots && strip_count > rounds->slot_room};
    for (int64_t i = 0, row = 0; i < strip_count; i++) {
        const bool continues = rounds->next_slot == rounds->slot_room;
        if (continues) {
            add_fold(rounds, fold);
            open_round(rounds);
        }
        const struct range rows = lowtri_strip_at(call, plan, row);
        add_strip(rounds,
                  (struct strip_task){fold.sequence, kv_head, .rows = rows,
                                      .pairs = lowtri_strip_pairs(call, &plan->sequence, rows),
                                      .continues = continues, .is_large = fold.is_large});
        row = rows.end;
    }
    fold.ends_head = true;
    add_fold(rounds, fold);
}

void lowtri_deal_heads(struct rounds *rounds, const struct call *call,
                       const struct sequence_plan *plan) {
    if (plan->task_count == call->args.kv_heads) return;
    int64_t strip_count = 0;
    for (int64_t row = 0; row < plan->rows; strip_count++)
        row = lowtri_strip_at(call, plan, row).end;
    for (int64_t kv_head = plan->task_count; kv_head < call->args.kv_heads; kv_head++)
        deal_head(rounds, call, plan, kv_head, strip_count);
}

static int longer_first(const void *first, const void *second) {
    const struct strip_task *a = first, *b = second;
    return (a->pairs < b->pairs) - (a->pairs > b->pairs);
}

void lowtri_fill_rounds(struct rounds *rounds, const struct call *call,
                        const struct sequence_plan *sequences, struct arena *arena) {
    if (!rounds->count) return;
    struct rounds filled = {.has_large_slots = rounds->has_large_slots,
                            .slot_room = rounds->slot_room};
    filled.strips = arena_take(arena, (size_t)rounds->strip_count * sizeof *filled.strips);
    filled.folds = arena_take(arena, (size_t)rounds->fold_count * sizeof *filled.folds);
    filled.all = arena_take(arena, (size_t)rounds->count * sizeof *filled.all);
    filled.slots = arena_take(arena, (size_t)rounds->slot_count * sizeof *filled.slots);
    for (int64_t i = 0; i < rounds->slot_count; i++) {
        const struct key_sums sums = lay_out_key_sums(&call->cache, call->most_keys, arena);
        if (filled.slots) filled.slots[i] = sums;
    }
    if (!filled.all) return;
    for (int64_t i = 0; i < call->args.batch; i++) lowtri_deal_heads(&filled, call, &sequences[i]);
    for (const struct round *round = filled.all; round < filled.all + filled.count; round++)
        qsort(filled.strips + round->strips.begin, (size_t)length(round->strips),
              sizeof *filled.strips, longer_first);
    *rounds = filled;
}

/* If dK and dV can hold a large head's sums, its first slot is never touched. */
static struct key_sums slot_at(const lowtri_plan *plan, int64_t slot, bool is_large) {
    struct key_sums sums = plan->rounds.slots[slot];
    sums.is_in_output = is_large && slot == 0 && plan->gradients->k.tensor.type == LOWTRI_F32 &&
                        plan->gradients->v.tensor.type == LOWTRI_F32;
    return sums;
}

void lowtri_run_strip(const lowtri_plan *plan, int64_t task, void *scratch) {
    const struct strip_task *strip = &plan->rounds.strips[task];
    const struct sequence_plan *owner = &plan->sequences[strip->sequence];
    const struct key_sums sums = slot_at(plan, strip->slot, strip->is_large);
    if (!strip->continues) clear_key_sums(&sums, &owner->sequence);
    lowtri_differentiate_strip(plan, owner, strip->kv_head, strip->rows, &sums, scratch);
}

void lowtri_run_fold(const lowtri_plan *plan, int64_t task, UNUSED void *scratch) {
    const struct fold *fold = &plan->rounds.folds[task / tasks_per_fold(&plan->call)];
    const struct sequence_plan *owner = &plan->sequences[fold->sequence];
    const int64_t tile = task % tasks_per_fold(&plan->call), first = tile * BACKWARD_KEY_TILE;
    const struct range keys = {first, min64(first + BACKWARD_KEY_TILE, owner->sequence.keys)};
    if (is_empty(keys)) return;
    const struct backward_kernels *kernels = owner->method.kernels->backward;
    const struct job head =
        lowtri_backward_job(plan, owner, fold->kv_head, (struct range){0}, keys);
    const struct key_sums sums = slot_at(plan, fold->slots.begin, fold->is_large);
    for (int64_t slot = fold->slots.begin + 1; slot < fold->slots.end; slot++)
        kernels->add_key_sums(&head, plan->gradients, &sums, &plan->rounds.slots[slot], tile);
    if (fold->ends_head) kernels->write_key_sums(&head, plan->gradients, &sums, keys);
}
