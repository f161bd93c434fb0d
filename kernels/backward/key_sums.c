#include "kernels/backward/key_sums.h"

#include "kernels/base/cache_rows.h"
#include "kernels/formats/convert.h"
#include "vec.h"

void move_into_tile(const struct key_sums *sums, int64_t tile, float *addends) {
    float *floats = tile_of(sums, tile);
    for (int64_t i = 0, end = BACKWARD_KEY_TILE * sums->stride; i < end; i += LANES) {
        vec_store(floats + i, vec_load(floats + i) + vec_load(addends + i));
        vec_store(addends + i, vec_zero());
    }
}

void add_key_sums(const struct key_sums *parts, int64_t part_count, int64_t tile) {
    float *floats = tile_of(parts, tile);
    const int64_t count = BACKWARD_KEY_TILE * parts->stride;
    for (const struct key_sums *part = parts + 1; part < parts + part_count; part++) {
        if (!part->is_touched[tile]) continue;
        const float *addends = tile_of(part, tile);
        if (!parts->is_touched[tile]) {
            memcpy(floats, addends, (size_t)count * sizeof *floats);
            parts->is_touched[tile] = true;
            continue;
        }
        for (int64_t i = 0; i < count; i += LANES)
            vec_store(floats + i, vec_load(floats + i) + vec_load(addends + i));
    }
}

static void write_rows(const struct job *job, const struct matrix *gradients, int64_t start,
                       const struct key_sums *sums, struct range keys) {
    const struct sequence *sequence = job->sequence;
    for (int64_t key = keys.begin; gradients->tensor.data && key < keys.end; key++) {
        const float *floats = sums->is_touched[key / BACKWARD_KEY_TILE]
                                  ? sums->floats + key * sums->stride + start
                                  : (const float *)zero_row;
        narrow_row(row_address(&gradients->tensor, sequence->index, job->kv_head,
                               sequence->first_key + key),
                   &gradients->tensor, floats, gradients->width);
    }
}

void write_key_sums(const struct job *job, const struct gradient_view *gradients,
                    const struct key_sums *sums, struct range keys) {
    write_rows(job, &gradients->k, 0, sums, keys);
    write_rows(job, &gradients->v, sums->value_start, sums, keys);
}
