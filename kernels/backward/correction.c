#include "kernels/backward/correction.h"

#include <math.h>

#include "kernels/softmax/dropout.h"
#include "kernels/softmax/transcendental.h"

/* How far forward's rounding can take the sum of a row's weights from one. */
static float sum_tolerance(lowtri_precision precision) {
    return precision == LOWTRI_PRECISION_FAST   ? 0x1p-4F
           : precision == LOWTRI_PRECISION_HALF ? 0x1p-7F
                                                : 0x1p-11F;
}

/* A row whose sum is further off has the LSE of more keys than this call holds, as in ring
 * attention, or is not finite. It stays as it is. A sink is a key whose dP is zero. */
void find_corrections(const struct backward *state, struct gradient_panel *panel) {
    const struct row_set *set = &panel->panel.set;
    const float tolerance = sum_tolerance(state->job->score->precision);
    for (int first = 0; first < set->count; first += LANES) {
        float sinks[LANES] = {0}, lse_gradients[LANES] = {0};
        for (int i = 0; i < LANES && first + i < set->count; i++) {
            sinks[i] = sink_of(state->job, set->rows[first + i].head);
            lse_gradients[i] = lse_gradient(state->gradients, lse_of_row(state, panel, first + i));
        }
        const vec factors = vec_load(panel->factors + first),
                  deltas = vec_load(panel->deltas + first);
        const vec sink_weights =
            vec_exp(vec_min(vec_zero(), vec_load(sinks) - vec_load(panel->panel.maxima + first))) *
            factors;
        const vec sums = vec_load(panel->weight_sums + first) + sink_weights;
        const vec_i32 is_whole = vec_abs(sums - 1) <= tolerance;
        const vec excess = (vec_load(panel->gradient_sums + first) - sink_weights * deltas) / sums -
                           vec_load(lse_gradients);
        const vec shifts = (vec)((vec_i32)zero_unless_finite(excess) & is_whole);
        vec_store(panel->delta_shifts + first, shifts);
        vec_store(panel->deltas + first, deltas + shifts);
    }
}

/* The shifts are finite, so a hidden pair stays zero. */
INLINE void correct_pairs(bool drops, const struct backward *state,
                          const struct gradient_panel *panel, struct tile_buffers kept) {
    const struct range keys = keys_within(state->tile);
    const int lanes = vectors_in(panel) * LANES;
    for (int64_t key = keys.begin; key < keys.end; key++) {
        float *weights = kept.weights + key * PANEL_ROWS,
              *gradients = kept.gradients + key * PANEL_ROWS;
        for (int row = 0; row < lanes; row += LANES) {
            const vec marked = vec_load(weights + row), weight = drops ? vec_abs(marked) : marked;
            if (drops) vec_store(weights + row, if_kept((vec_i32)marked >= 0, weight));
            vec_store(gradients + row, vec_fma(-weight, vec_load(panel->delta_shifts + row),
                                               vec_load(gradients + row)));
        }
    }
}

void correct_scores(const struct backward *state, const struct gradient_panel *panel,
                    struct tile_buffers kept) {
    if (has_dropout(state->job))
        correct_pairs(true, state, panel, kept);
    else
        correct_pairs(false, state, panel, kept);
}
