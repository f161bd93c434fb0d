#include "kernels/backward/key_sums.h"

#include "kernels/formats/convert.h"
#include "vec.h"

static void write_rows(const struct job *job, const struct matrix *gradients, int64_t start,
                       const struct key_sums *parts, int64_t part_count) {
    const struct sequence *sequence = job->sequence;
    alignas(CACHE_LINE) float floats[LOWTRI_MAX_WIDTH];
    for (int64_t key = 0; gradients->tensor.data && key < sequence->keys; key++) {
        memset(floats, 0, (size_t)round_up(gradients->width, LANES) * sizeof *floats);
        for (const struct key_sums *part = parts; part < parts + part_count; part++) {
            if (!part->is_touched[key / BACKWARD_KEY_TILE]) continue;
            const float *addends = part->floats + key * part->stride + start;
            for (int64_t column = 0; column < gradients->width; column += LANES)
                vec_store(floats + column, vec_load(floats + column) + vec_load(addends + column));
        }
        narrow_row(row_address(&gradients->tensor, sequence->index, job->kv_head,
                               sequence->first_key + key),
                   &gradients->tensor, floats, gradients->width);
    }
}

void write_key_sums(const struct job *job, const struct gradient_view *gradients,
                    const struct key_sums *parts, int64_t part_count) {
    write_rows(job, &gradients->k, 0, parts, part_count);
    write_rows(job, &gradients->v, parts->value_start, parts, part_count);
}
