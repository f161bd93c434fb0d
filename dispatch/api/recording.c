#include "dispatch/api/recording.h"

#include <math.h>
#include <stdlib.h>

#include "dispatch/os/clock.h"
#include "kernels/contract/float_mode.h"

static int32_t saturated(int64_t count) {
    return (int32_t)min64(count, INT32_MAX);
}

static lowtri_layout layout_of(const lowtri_tensor *tensor) {
    const int64_t head_stride = llabs(tensor->head_stride);
    return 0 < head_stride && head_stride < llabs(tensor->token_stride) ? LOWTRI_TOKEN_MAJOR
                                                                        : LOWTRI_HEAD_MAJOR;
}

/* Just past the last key that a dense mask shows to a query, in the first head. */
static int64_t visible_end(const lowtri_plan *plan, const struct sequence *sequence,
                           int64_t query) {
    const struct dense_mask *mask = &plan->call.mask.dense[0];
    const lowtri_tensor *entries = &mask->entries;
    const struct query_place place = place_of(sequence, query);
    const char *row = row_address(entries, place.sequence, 0, place.query);
    int64_t end = sequence->live_keys.end;
    for (; end > sequence->live_keys.begin; end--) {
        const char *entry = row + (end - 1) * entries->element_stride;
        alignas(CACHE_LINE) float bias[MAX_LANES];
        if (entries->type == LOWTRI_BOOL) {
            if ((*entry != 0) != mask->true_hides) break;
        } else {
            plan->kernels->widen_row(bias, entries, entry, 1);
            if (bias[0] > mask->hidden_at_most) break;
        }
    }
    return end;
}

/* Some hosts, such as ggml, have no rule for it and spell it out in a mask. */
static bool is_causal(const lowtri_plan *plan, const struct sequence *sequence) {
    if (plan->call.args.causal || plan->call.args.has_window_right) return true;
    const int64_t last = sequence->live_queries - 1;
    return plan->call.mask.dense_count && last > 0 &&
           visible_end(plan, sequence, 0) < visible_end(plan, sequence, last);
}

static uint32_t traits_of(const lowtri_plan *plan, const struct sequence *sequence,
                          bool on_host_threads) {
    const lowtri_attention *args = &plan->call.args;
    const bool has[CALL_TRAIT_COUNT] = {
        [CALL_CAUSAL] = is_causal(plan, sequence),
        [CALL_PADDED] = args->key_starts || args->key_ends || args->q_lens,
        [CALL_PREFIX] = args->prefix_lens || args->global_keys,
        [CALL_POSITIONS] = args->q_positions != NULL,
        [CALL_SEGMENTS] = args->q_segments != NULL,
        [CALL_BLOCK_MASK] = args->block_mask.data != NULL,
        [CALL_SOFTCAP] = args->softcap != 0,
        [CALL_ALIBI] = args->alibi_slopes || args->bias_scale,
        [CALL_SINKS] = args->sinks != NULL,
        [CALL_PACKED] = args->cu_seqlens_q || args->cu_seqlens_k,
        [CALL_PAGED] = args->pages.table != NULL,
        [CALL_VALUE_IN_KEY] = args->v.data == args->k.data && args->v.type == args->k.type &&
                              args->value_width <= args->width,
        [CALL_DROPOUT] = args->dropout != 0,
        [CALL_REPRODUCIBLE] = args->reproducible != 0,
        [CALL_BACKWARD] = plan->gradients != NULL,
        [CALL_HOST_THREADS] = on_host_threads,
        [CALL_KEY_INDICES] = args->key_indices.data != NULL,
        [CALL_SHARED_KEYS] = sequence->is_pool,
    };
    uint32_t traits = 0;
    for (int trait = 0; trait < CALL_TRAIT_COUNT; trait++) traits |= (uint32_t)has[trait] << trait;
    return traits;
}

/* A window to both sides is kept as a causal one of as many keys. */
static int32_t keys_in_window(const lowtri_attention *args) {
    const int64_t ahead = args->has_window_right && !args->causal ? args->window_right : 0;
    return args->has_window_left ? saturated(max64(args->window_left, 0) + ahead + 1) : 0;
}

/* Zero while the indices may name every key, since their count then grows with each step. */
static int32_t picked_keys(const lowtri_attention *args) {
    const lowtri_indices *indices = &args->key_indices;
    const int64_t picked = indices->data ? indices->count * indices->block_keys : 0;
    return picked < args->keys ? (int32_t)picked : 0;
}

/* All that its sequences share. */
static struct call_kind kind_of(const struct call *call, int64_t threads) {
    const lowtri_attention *args = &call->args;
    return (struct call_kind){
        .query_type = args->q.type,
        .key_type = args->k.type,
        .value_type = args->v.type,
        .precision = args->precision,
        .heads = saturated(args->heads),
        .kv_heads = saturated(args->kv_heads),
        .width = (int32_t)args->width,
        .value_width = (int32_t)args->value_width,
        .query_layout = layout_of(&args->q),
        .cache_layout = layout_of(&args->k),
        .mask_type = call->mask.dense_count ? call->mask.dense[0].entries.type : NO_DENSE_MASK,
        .window = keys_in_window(args),
        .chunk = args->chunk,
        .top_k = picked_keys(args),
        .threads = (int32_t)threads,
    };
}

static int64_t live_pairs(const struct sequence_plan *plan) {
    return plan->sequence.live_queries * length(plan->sequence.live_keys);
}

/* A batch's time is shared among its sequences as the planner reckons their work. */
void lowtri_record_plan(struct recorder *recorder, const lowtri_plan *plan, int64_t threads,
                        bool on_host_threads, int64_t nanoseconds) {
    IN_OUR_FLOAT_MODE;
    double work = 0;
    for (int64_t i = 0; i < plan->sequence_count; i++)
        if (live_pairs(&plan->sequences[i])) work += plan->sequences[i].work;

    struct call_tally tally = {.kind = kind_of(&plan->call, threads), .sequences = 1};
    for (int64_t i = 0, counted = 0; i < plan->sequence_count; i++) {
        const struct sequence_plan *each = &plan->sequences[i];
        tally.pairs = live_pairs(each);
        if (!tally.pairs) continue;
        tally.kind.traits = traits_of(plan, &each->sequence, on_host_threads);
        tally.kind.algorithm = each->method.algorithm->id;
        tally.batch = saturated(each->peers);
        tally.queries = (int32_t)each->sequence.live_queries;
        tally.keys = (int32_t)length(each->sequence.live_keys);
        tally.nanoseconds = (int64_t)fmax((double)nanoseconds * each->work / work, 1);
        tally.tuned_nanoseconds = each->tiling.entry ? tally.nanoseconds : 0;
        lowtri_record_sequence(recorder, &tally, counted++ == 0);
    }
}

void lowtri_run_recorded_task(lowtri_plan *plan, int64_t phase, int64_t task, int64_t worker) {
    struct stopwatch *watch = &plan->stopwatch;
    int64_t unstarted = 0;
    if (!atomic_load(&watch->start))
        atomic_compare_exchange_strong(&watch->start, &unstarted, lowtri_nanoseconds());
    lowtri_run_task(plan, phase, task, worker);

    int64_t task_count = 0;
    for (int64_t i = 0; i < plan->phase_count; i++) task_count += plan->phases[i].task_count;
    if (atomic_fetch_add(&watch->finished_tasks, 1) + 1 < task_count) return;
    atomic_store(&watch->finished_tasks, 0); /* for the plan's next run */
    lowtri_record_plan(watch->recorder, plan, plan->workers, true,
                       lowtri_nanoseconds() - atomic_exchange(&watch->start, 0));
}
