#include "dispatch/plan/shared_gradients.h"

#include <math.h>

#include "dispatch/plan/strips.h"
#include "dispatch/validate/gradients.h"

enum { BLOCK_KEYS = 512 };

/* ---- The bias ---- */

/* The gradient's entries, and how many of them make a task's block: a GQA group's heads at most. */
struct blocking {
    struct extents whole, block;
};

static struct blocking blocking_of(const struct call *call, const lowtri_tensor *gradient) {
    const struct extents whole = lowtri_bias_gradient_extents(call, gradient);
    const int64_t group = call->query.group;
    return (struct blocking){whole,
                             {1, min64(whole.heads, group),
                              min64(whole.tokens, divide_up(BIAS_ROWS, group)),
                              min64(whole.width, BLOCK_KEYS)}};
}

size_t lowtri_bias_scratch_bytes(const struct call *call, const struct gradient_view *gradients) {
    if (!gradients->bias.data) return 0;
    const struct extents block = blocking_of(call, &gradients->bias).block;
    return (size_t)round_up(block.heads * block.tokens * block.width * (int64_t)sizeof(double),
                            CACHE_LINE);
}

int64_t lowtri_bias_tasks(const struct call *call, const struct gradient_view *gradients) {
    if (!gradients->bias.data) return 0;
    const struct blocking cut = blocking_of(call, &gradients->bias);
    return cut.whole.batch * (cut.whole.heads / cut.block.heads) *
           divide_up(cut.whole.tokens, cut.block.tokens) *
           divide_up(cut.whole.width, cut.block.width);
}

/* Takes one axis off a task's number, and gives the block's entries along it. */
static struct range next_axis(int64_t *task, int64_t whole, int64_t block) {
    const int64_t count = divide_up(whole, block), first = *task % count * block;
    *task /= count;
    return (struct range){first, min64(first + block, whole)};
}

/* What those entries are summed over. */
static struct range sharers(struct range entries, int64_t stride, int64_t extent) {
    return stride ? intersection(entries, (struct range){0, extent}) : (struct range){0, extent};
}

struct block {
    struct range keys, queries, heads, sequences;
};

static void add_sequence(const lowtri_plan *plan, const struct sequence_plan *owner,
                         struct block block, const struct bias_sums *sums, void *scratch) {
    const lowtri_tensor *gradient = &plan->gradients->bias;
    const int64_t group = plan->call.query.group;
    const struct range heads = sharers(block.heads, gradient->head_stride, plan->call.args.heads);
    const struct range queries =
        sharers(block.queries, gradient->token_stride, owner->sequence.live_queries);
    const struct range keys = sharers(block.keys, gradient->element_stride, owner->sequence.keys);
    for (int64_t head = heads.begin; head < heads.end; head += group) {
        for (int64_t row = queries.begin * group; row < queries.end * group; row += BIAS_ROWS) {
            const struct range rows = {row, min64(row + BIAS_ROWS, queries.end * group)};
            const struct job job = lowtri_backward_job(plan, owner, head / group, rows, keys);
            if (!is_empty(job.keys))
                job.method.kernels->backward->add_to_bias(&job, plan->gradients, sums, scratch);
        }
    }
}

static void write_block(const lowtri_plan *plan, struct block block, const double *entries) {
    const lowtri_tensor *gradient = &plan->gradients->bias;
    alignas(CACHE_LINE) float floats[BLOCK_KEYS] = {0};
    for (int64_t head = block.heads.begin; head < block.heads.end; head++) {
        for (int64_t query = block.queries.begin; query < block.queries.end; query++) {
            for (int64_t key = 0; key < length(block.keys); key++) floats[key] = (float)*entries++;
            char *row = row_address(gradient, block.sequences.begin, head, query);
            plan->kernels->narrow_row(row + block.keys.begin * gradient->element_stride, gradient,
                                      floats, length(block.keys));
        }
    }
}

void lowtri_differentiate_bias(const lowtri_plan *plan, int64_t task, void *scratch) {
    const lowtri_tensor *gradient = &plan->gradients->bias;
    const struct blocking cut = blocking_of(&plan->call, gradient);
    struct block block;
    block.keys = next_axis(&task, cut.whole.width, cut.block.width);
    block.queries = next_axis(&task, cut.whole.tokens, cut.block.tokens);
    block.heads = next_axis(&task, cut.whole.heads, cut.block.heads);
    block.sequences = next_axis(&task, cut.whole.batch, cut.block.batch);

    const struct bias_sums sums = {
        .entries = scratch,
        .first_head = block.heads.begin,
        .first_query = block.queries.begin,
        .first_key = block.keys.begin,
        .head_stride = gradient->head_stride ? length(block.queries) * length(block.keys) : 0,
        .query_stride = gradient->token_stride ? length(block.keys) : 0,
        .key_stride = gradient->element_stride != 0,
    };
    const size_t bytes = lowtri_bias_scratch_bytes(&plan->call, plan->gradients);
    memset(scratch, 0, bytes);
    const struct range sequences =
        sharers(block.sequences, gradient->batch_stride, plan->sequence_count);
    for (int64_t i = sequences.begin; i < sequences.end; i++)
        add_sequence(plan, &plan->sequences[i], block, &sums, (char *)scratch + bytes);
    write_block(plan, block, sums.entries);
}

/* ---- The sinks ---- */

static void note_visible_pairs(void *any, const struct computed_tile *tile) {
    *(bool *)any |= tile->allowed_pairs > 0;
}

static bool sees_a_key(const lowtri_plan *plan, const struct sequence_plan *owner, int64_t head,
                       int64_t query) {
    const int64_t group = plan->call.query.group, row = query * group + head % group;
    const struct job job = lowtri_backward_job(
        plan, owner, head / group, (struct range){row, row + 1}, owner->sequence.live_keys);
    bool any = false;
    if (!is_empty(job.keys)) job.method.kernels->visit_tiles(&job, note_visible_pairs, &any);
    return any;
}

/* A sink is a key with no value, so its gradient is its weight times -delta. In a row that sees
 * nothing it has all the weight, and dO may be anything. */
static double sink_gradient(const lowtri_plan *plan, const struct sequence_plan *owner,
                            int64_t head, int64_t query) {
    const float *lse = lse_of(&owner->sequence, &plan->call.output, head, query);
    if (query < owner->sequence.live_queries) {
        const struct row_statistics *row = statistics_of(plan->gradients, lse);
        const double weight = exp((double)plan->call.score.sinks[head] - row->max) * row->factor;
        const double gradient = -weight * row->delta;
        if (isfinite(gradient) || sees_a_key(plan, owner, head, query)) return gradient;
    }
    return lse_gradient(plan->gradients, lse);
}

void lowtri_differentiate_sink(const lowtri_plan *plan, int64_t head, UNUSED void *scratch) {
    double sum = 0;
    for (int64_t i = 0; plan->call.score.sinks[head] != -INFINITY && i < plan->sequence_count;
         i++) {
        for (int64_t query = 0; query < plan->sequences[i].sequence.queries; query++)
            sum += sink_gradient(plan, &plan->sequences[i], head, query);
    }
    plan->gradients->sinks[head] = (float)sum;
}
