#include "kernels/backward/key_sums.h"

#include "kernels/base/cache_rows.h"
#include "kernels/formats/convert.h"
#include "vec.h"

INLINE char *gradient_row(const struct job *job, const struct matrix *gradients, int64_t key) {
    return row_address(&gradients->tensor, job->sequence->index, job->kv_head,
                       job->sequence->first_key + key);
}

static void add_to_rows(const struct job *job, const struct matrix *gradients,
                        const struct key_sums *sums, int64_t tile, const float *addends) {
    alignas(CACHE_LINE) float floats[LOWTRI_MAX_WIDTH];
    const int64_t first = tile * BACKWARD_KEY_TILE,
                  end = min64(first + BACKWARD_KEY_TILE, job->sequence->keys);
    for (int64_t key = first; gradients->tensor.data && key < end; key++, addends += sums->stride) {
        char *row = gradient_row(job, gradients, key);
        widen_row(floats, &gradients->tensor, sums->is_touched[tile] ? row : zero_row,
                  gradients->width);
        for (int64_t i = 0; i < gradients->width; i += LANES)
            vec_store(floats + i, vec_load(floats + i) + vec_load(addends + i));
        narrow_row(row, &gradients->tensor, floats, gradients->width);
    }
}

static void add_to_tile(const struct job *job, const struct gradient_view *gradients,
                        const struct key_sums *sums, int64_t tile, const float *addends) {
    float *floats = tile_of(sums, tile);
    const int64_t count = BACKWARD_KEY_TILE * sums->stride;
    if (sums->is_in_output) {
        add_to_rows(job, &gradients->k, sums, tile, addends);
        add_to_rows(job, &gradients->v, sums, tile, addends + sums->value_start);
    } else if (sums->is_touched[tile]) {
        for (int64_t i = 0; i < count; i += LANES)
            vec_store(floats + i, vec_load(floats + i) + vec_load(addends + i));
    } else {
        memcpy(floats, addends, (size_t)count * sizeof *floats);
    }
    sums->is_touched[tile] = true;
}

void move_into_tile(const struct job *job, const struct gradient_view *gradients,
                    const struct key_sums *sums, int64_t tile, float *addends) {
    const int64_t count = BACKWARD_KEY_TILE * sums->stride;
    if (sums->is_in_output) {
        add_to_tile(job, gradients, sums, tile, addends);
        memset(addends, 0, (size_t)count * sizeof *addends);
        return;
    }
    float *floats = tile_of(sums, tile);
    for (int64_t i = 0; i < count; i += LANES) {
        vec_store(floats + i, vec_load(floats + i) + vec_load(addends + i));
        vec_store(addends + i, vec_zero());
    }
}

void add_key_sums(const struct job *job, const struct gradient_view *gradients,
                  const struct key_sums *sums, const struct key_sums *part, int64_t tile) {
    if (part->is_touched[tile]) add_to_tile(job, gradients, sums, tile, tile_of(part, tile));
}

static void write_rows(const struct job *job, const struct matrix *gradients, int64_t start,
                       const struct key_sums *sums, struct range keys) {
    for (int64_t key = keys.begin; gradients->tensor.data && key < keys.end; key++) {
        const bool is_touched = sums->is_touched[key / BACKWARD_KEY_TILE];
        if (is_touched && sums->is_in_output) continue;
        const float *floats =
            is_touched ? sums->floats + key * sums->stride + start : (const float *)zero_row;
        narrow_row(gradient_row(job, gradients, key), &gradients->tensor, floats, gradients->width);
    }
}

void write_key_sums(const struct job *job, const struct gradient_view *gradients,
                    const struct key_sums *sums, struct range keys) {
    write_rows(job, &gradients->k, 0, sums, keys);
    write_rows(job, &gradients->v, sums->value_start, sums, keys);
}
