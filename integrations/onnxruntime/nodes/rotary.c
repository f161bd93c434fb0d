#include "nodes/rotary.h"

#include "nodes/rows.h"

struct rotation {
    struct run *run;
    const struct rotary *rotary;
    struct heads from, to;
};

static inline void rotate_pairs(float *restrict first, float *restrict second, int64_t step,
                                const float *cos, const float *sin, int64_t pairs) {
    for (int64_t i = 0; i < pairs; i++) {
        const float x = first[i * step], y = second[i * step];
        first[i * step] = x * cos[i] - y * sin[i];
        second[i * step] = y * cos[i] + x * sin[i];
    }
}

static void read_table(struct run *run, const struct tensor *table, int64_t position, float *row) {
    const int64_t pairs = table->shape[1], row_bytes = pairs * bytes_of(table->type);
    const char *entries = (const char *)table->data + position * row_bytes;
    copy_rows(run, rows_at(row, LOWTRI_F32, pairs * (int64_t)sizeof *row),
              rows_at(entries, table->type, row_bytes), 1, pairs);
}

static void rotate_tokens(void *work, int64_t begin, int64_t end) {
    const struct rotation *job = work;
    const lowtri_tensor *from = &job->from.tensor, *to = &job->to.tensor;
    const int64_t pairs = job->rotary->cos->shape[1];
    float cos[LOWTRI_MAX_WIDTH / 2], sin[LOWTRI_MAX_WIDTH / 2];
    for (int64_t i = begin; i < end; i++) {
        const int64_t batch = i / job->to.tokens, token = i % job->to.tokens;
        read_table(job->run, job->rotary->cos, job->rotary->positions[i], cos);
        read_table(job->run, job->rotary->sin, job->rotary->positions[i], sin);
        copy_rows(job->run, rows_at(row_of(to, batch, 0, token), to->type, to->head_stride),
                  rows_at(row_of(from, batch, 0, token), from->type, from->head_stride),
                  job->to.count, job->to.width);
        for (int64_t head = 0; head < job->to.count; head++) {
            float *row = (float *)row_of(to, batch, head, token);
            if (job->rotary->is_interleaved)
                rotate_pairs(row, row + 1, 2, cos, sin, pairs);
            else
                rotate_pairs(row, row + pairs, 1, cos, sin, pairs);
        }
    }
}

bool rotate(struct run *run, const struct rotary *rotary, struct heads *heads) {
    const struct tensor *cos = rotary->cos, *sin = rotary->sin;
    if (cos->rank != 2 || sin->rank != 2 || cos->shape[1] != sin->shape[1] || cos->shape[1] == 0 ||
        2 * cos->shape[1] > heads->width)
        return fail(run, "cos_cache and sin_cache are not [positions, at most %lld]",
                    (long long)heads->width / 2);
    const int64_t tokens = heads->batch * heads->tokens,
                  token_elements = heads->count * heads->width;
    const int64_t known = min64(cos->shape[0], sin->shape[0]);
    for (int64_t i = 0; i < tokens; i++)
        if (rotary->positions[i] < 0 || rotary->positions[i] >= known)
            return fail(run, "position %lld is not among the %lld of cos_cache and sin_cache",
                        (long long)rotary->positions[i], (long long)known);

    float *rotated = make_scratch(run, tokens * token_elements, sizeof *rotated);
    if (!rotated) return false;
    struct rotation job = {run, rotary, *heads, token_major(*heads, rotated, LOWTRI_F32)};
    run_ranges(run, tokens, token_elements, rotate_tokens, &job);
    *heads = job.to;
    return true;
}
