#include "scores/steps.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    BLOCK_SCORES = 1 << 17, /* they stay in L2 */
    FEWEST_BLOCK_ROWS = 48, /* K is packed again for each block */
    /* In multiplications: what a row costs beside its products, and what is worth a thread. */
    ROW_WORK = 1 << 11,
    TURN_WORK = 1 << 18,
};

/* The build lists each tier with the folder of its vector operations. */
#define DECLARE(tier, simd) extern const struct vector_steps lowtri_##simd##_steps;
TIERS(DECLARE)

const struct vector_steps *vector_steps_of(const struct run *run) {
#define CHOOSE(tier, simd) \
    if (strcmp(run->machine.isa, #tier) == 0) return &lowtri_##simd##_steps;
    TIERS(CHOOSE)
    return &lowtri_portable_steps;
}

struct blocks {
    struct run *run;
    const struct scored_call *scored;
    const bool *is_chosen;
    int64_t rows, per_head, count, per_turn;
    _Atomic int64_t next;
    atomic_bool is_spoiled;
};

static void list_rows(const struct blocks *blocks, int64_t index, struct block *block) {
    const lowtri_attention *call = &blocks->scored->call;
    const int64_t head = index / blocks->per_head, first = index % blocks->per_head * blocks->rows;
    block->batch = head / call->heads;
    block->head = head % call->heads;
    block->count = 0;
    for (int64_t query = first; query < min64(first + blocks->rows, call->queries); query++)
        if (!blocks->is_chosen || blocks->is_chosen[head * call->queries + query])
            block->queries[block->count++] = (int32_t)query;
}

static void take_turns(void *work, int64_t worker) {
    (void)worker;
    struct blocks *blocks = work;
    const struct vector_steps *steps = vector_steps_of(blocks->run);
    float *scratch =
        malloc(steps->scratch_floats(&blocks->scored->call, blocks->rows) * sizeof *scratch);
    if (!scratch) fail(blocks->run, "out of memory");
    for (int64_t first;
         scratch && (first = atomic_fetch_add(&blocks->next, blocks->per_turn)) < blocks->count;) {
        for (int64_t i = first; i < min64(first + blocks->per_turn, blocks->count); i++) {
            struct block block;
            list_rows(blocks, i, &block);
            if (block.count && steps->attend_block(blocks->scored, &block, scratch))
                blocks->is_spoiled = true;
        }
    }
    free(scratch);
}

/* Makes the heads that share K and V into rows of one head, so that a block reads those once. The
 * rows keep their order. It changes nothing unless they are evenly spaced in every tensor. */
static void fold_groups(struct scored_call *scored) {
    lowtri_attention *call = &scored->call;
    const int64_t group = call->heads / call->kv_heads;
    lowtri_tensor *tensors[2 + MAX_TERMS] = {&call->q, &call->out};
    const int count = 2 + scored->term_count;
    for (int i = 2; i < count; i++) tensors[i] = &scored->terms[i - 2].entries;
    if (group == 1 || group * call->queries > INT32_MAX) return;
    for (int i = 0; i < count && call->queries > 1; i++)
        if (tensors[i]->head_stride != call->queries * tensors[i]->token_stride) return;
    for (int i = 0; i < count; i++) {
        if (call->queries == 1) tensors[i]->token_stride = tensors[i]->head_stride;
        tensors[i]->head_stride *= group;
    }
    call->heads = call->kv_heads;
    call->queries *= group;
}

/* Sequences that share one head of K and V are a group too. */
static void fold_sequences(struct scored_call *scored) {
    lowtri_attention *call = &scored->call;
    if (call->heads > 1 || call->k.batch_stride || call->v.batch_stride) return;
    call->q.head_stride = call->q.batch_stride;
    call->out.head_stride = call->out.batch_stride;
    for (int i = 0; i < scored->term_count; i++)
        scored->terms[i].entries.head_stride = scored->terms[i].entries.batch_stride;
    call->heads = call->batch;
    call->batch = 1;
    fold_groups(scored);
}

bool attend_by_steps(struct run *run, const struct scored_call *given, const bool *is_chosen) {
    struct scored_call folded = *given, *scored = &folded;
    fold_groups(scored);
    fold_sequences(scored);
    const lowtri_attention *call = &scored->call;
    const int64_t heads = call->batch * call->heads, threads = run->machine.threads;
    const int64_t fitting_rows = min64(BLOCK_SCORES / max64(call->keys, 1), MOST_BLOCK_ROWS);
    const int64_t shared_rows = divide_up(call->queries, divide_up(threads, heads));
    const int64_t most_rows = max64(min64(fitting_rows, shared_rows), FEWEST_BLOCK_ROWS);

    struct blocks blocks = {.run = run, .scored = scored, .is_chosen = is_chosen};
    blocks.per_head = divide_up(call->queries, most_rows);
    blocks.rows = divide_up(call->queries, blocks.per_head);
    blocks.count = heads * blocks.per_head;
    const int64_t row_work = call->keys * (call->width + call->value_width) + ROW_WORK;
    blocks.per_turn = divide_up(TURN_WORK, blocks.rows * row_work);
    run_workers(run, min64(threads, divide_up(blocks.count, blocks.per_turn)), take_turns, &blocks);
    return blocks.is_spoiled;
}
