#include "kernels/prefill/softmax.h"

#include <math.h>

#include "kernels/base/cache_rows.h"
#include "kernels/formats/formats.h"
#include "kernels/softmax/dropout.h"
#include "kernels/softmax/scores.h"
#include "kernels/softmax/transcendental.h"

INLINE void add_transposed(lowtri_type type, const char *const rows[LANES], struct range keys,
                           float *scores) {
    if (!has_trait(type, FORMAT_FLOAT)) return;
    for (int64_t key = keys.begin; key < keys.end; key += LANES) {
        vec square[LANES];
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = load_vector(type, rows[i], key);
        vec_transpose(square);
        UNROLLED for (int i = 0; i < LANES; i++) {
            float *address = scores + (key + i) * PANEL_ROWS;
            vec_store(address, vec_load(address) + square[i]);
        }
    }
}

void add_bias_to_lanes(const struct job *job, const struct row_set *set, int first_row,
                       const struct tile *tile, float *spare, float *scores) {
    const struct score_view *score = job->score;
    const struct range keys = round_out(keys_within(tile), LANES);
    const bool reads_in_place = !score->alibi_slopes && !score->bias_scale &&
                                has_contiguous_rows(&score->bias) && tile->origin >= 0 &&
                                tile->origin + keys.end <= tile->live.end;
    const char *rows[LANES];
    for (int i = 0; i < LANES; i++) {
        const struct row *row = &set->rows[first_row + i];
        if (first_row + i >= set->count) {
            rows[i] = zero_row;
        } else if (reads_in_place) {
            rows[i] =
                mask_address(job, &score->bias, row) + tile->origin * score->bias.element_stride;
        } else {
            load_bias(job, row, tile, spare + i * job->method.key_tile);
            rows[i] = (const char *)(spare + i * job->method.key_tile);
        }
    }
    SPECIALISE_BY_TYPE(add_transposed, reads_in_place ? score->bias.type : LOWTRI_F32, rows, keys,
                       scores);
}

/* Raises `max` to each row's highest score. Under `mixed`, hidden scores first become -inf. */
INLINE vec mask_and_find_max(bool mixed, const struct tile *tile, int first_row, float *scores,
                             vec max) {
    const struct range keys = keys_within(tile);
    for (int64_t key = keys.begin; key < keys.end; key += PANEL_GRAIN) {
        vec x[PANEL_GRAIN];
        UNROLLED for (int i = 0; i < PANEL_GRAIN; i++) {
            float *address = scores + (key + i) * PANEL_ROWS;
            x[i] = vec_load(address);
            if (!mixed) continue;
            x[i] = keep_visible_rows(tile, first_row, key + i, x[i], vec_splat(-INFINITY));
            vec_store(address, x[i]);
        }
        max = vec_max(vec_max(vec_max(x[0], x[1]), vec_max(x[2], x[3])), max);
    }
    return max;
}

vec softmax_lanes(const struct pv_engine *engine, struct panel *panel, int first_row,
                  const struct tile *tile, float *scores, const float *new_maxima) {
    float *maxima = panel->maxima + first_row, *sums = panel->sums + first_row;
    const vec old_max = vec_load(maxima);
    const vec max = tile->mixed  ? mask_and_find_max(true, tile, first_row, scores, old_max)
                    : new_maxima ? vec_load(new_maxima)
                                 : mask_and_find_max(false, tile, first_row, scores, old_max);
    const vec rescale = vec_exp(old_max - max);
    const struct range keys = keys_within(tile);
    const vec sum = engine->exponentiate(scores + keys.begin * PANEL_ROWS, length(keys), max);
    vec_store(maxima, max);
    vec_store(sums, vec_fma(vec_load(sums), rescale, sum));
    return rescale;
}

void drop_lanes(const struct job *job, const struct row_set *set, int first_row,
                const struct tile *tile, float *weights) {
    const struct row_dice dice = dice_of_lanes(job, set, first_row);
    for (int64_t column = tile->keys.begin; column < tile->keys.end; column++) {
        float *address = weights + (column - tile->origin) * PANEL_ROWS;
        const vec_i32 kept = is_kept(dice, (vec_u32){0} + (uint32_t)column);
        vec_store(address, if_kept(kept, vec_load(address)));
    }
}
