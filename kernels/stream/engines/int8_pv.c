/* PV on values in blocks, with columns along the lanes. One row's weights share a unit over the
 * slice, which follows from the keys that the row sees and from nothing else. */
#include "int8_dot.h"
#include "kernels/formats/rounding.h"
#include "kernels/stream/engines/int8.h"
#include "kernels/stream/engines/register_tiles.h"

enum {
    ROW_SUMS = 2 * WEIGHT_LIMBS,
    TILE_ROWS = PANEL_SUMS / ROW_SUMS < 8 ? PANEL_SUMS / ROW_SUMS : 8,
};
_Static_assert(128LL * MOST_WEIGHT * MAX_SLICE_KEYS < INT32_MAX, "a sum fits");

struct weighing {
    const struct row_product *product;
    alignas(CACHE_LINE) uint16_t scales[MOST_BLOCKS * MAX_SLICE_KEYS]; /* [block][key], as f16 */
    float units[MAX_SET_ROWS], factors[MAX_SET_ROWS];
};

static void gather_scales(struct weighing *state) {
    const struct slice cache = state->product->cache;
    const int64_t step = unit_bytes(cache.type), end = bytes_in(cache.type, cache.width);
    for (int64_t key = 0; key < cache.count; key += STEP_KEYS) {
        const char *rows[STEP_KEYS];
        UNROLLED for (int i = 0; i < STEP_KEYS; i++) rows[i] = cache.rows[key + i];
        uint16_t *scales = state->scales + key;
        for (int64_t byte = 0; byte < end; byte += step, scales += MAX_SLICE_KEYS) {
            KEEP_IN_LOOP(scales);
            UNROLLED for (int i = 0; i < STEP_KEYS; i++) copy_scale(scales + i, rows[i] + byte);
        }
    }
}

/* Returns false if a scale is not finite. */
static bool find_units(struct weighing *state) {
    const struct row_product *product = state->product;
    const struct slice cache = product->cache;
    vec sizes[MAX_SLICE_KEYS / LANES], poison = vec_zero();
    for (int64_t key = 0; key < cache.count; key += LANES) {
        vec size = vec_zero();
        for (int64_t block = 0; block < units_in(cache.type, cache.width); block++) {
            const vec scales =
                vec_from_f16(vec_load_u16(state->scales + block * MAX_SLICE_KEYS + key));
            size = vec_max(vec_abs(scales), size);
            poison = (vec)((vec_u32)poison | (vec_u32)(scales * 0));
        }
        sizes[key / LANES] = size;
    }
    if (vec_at_most(poison, vec_zero()) != (1U << LANES) - 1) return false;

    for (int row = 0; row < product->row_count; row++) {
        const float *weights = product->scores + row * DECODE_KEY_TILE;
        vec most = vec_splat(0x1p-100F);
        for (int64_t key = 0; key < cache.count; key += LANES)
            most = vec_max(vec_load(weights + key) * sizes[key / LANES], most);
        state->units[row] = vec_reduce_max(most) * (1.0F / MOST_WEIGHT);
        state->factors[row] = 1 / state->units[row];
    }
    return true;
}

/* Two bytes for each key, in lanes. */
typedef float whole_weights[MAX_SLICE_KEYS / 2];

INLINE void round_weights(whole_weights *whole, int rows, int first_row,
                          const struct weighing *state, int64_t block) {
    const float *weights = state->product->scores + first_row * DECODE_KEY_TILE;
    for (int64_t key = 0; key < state->product->cache.count; key += LANES) {
        const vec scales = vec_from_f16(vec_load_u16(state->scales + block * MAX_SLICE_KEYS + key));
        UNROLLED for (int row = 0; row < rows; row++) {
            vec_store_weights(
                (char *)whole[row] + 2 * key,
                nearest_integers(vec_load(weights + row * DECODE_KEY_TILE + key) * scales,
                                 vec_splat(state->factors[first_row + row])));
        }
    }
}

/* Two vectors of columns, from element `first` on of the block at `byte`, over all the keys. */
INLINE void sum_columns(vec sums[][ROW_SUMS], lowtri_type type, int rows, struct slice cache,
                        int64_t byte, int first, whole_weights *whole, struct lookahead *ahead) {
    UNROLLED for (int row = 0; row < rows; row++) {
        UNROLLED for (int i = 0; i < ROW_SUMS; i++) sums[row][i] = vec_zero();
    }
    for (int64_t key = 0, lane = 0; key < cache.count;) {
        catch_up(ahead, (int64_t)rows * 2 * LANES * LANES);
        UNROLLED for (int step = 0; step < LANES / LANE_VALUES; step++, lane += WEIGHT_LIMBS) {
            vec_i8 values[LANE_VALUES];
            vec mingled[2];
            UNROLLED for (int i = 0; i < LANE_VALUES; i++, key++) values[i] =
                load_int8(type, cache.rows[key] + byte, first);
            vec_mingle_values(mingled, values);
            UNROLLED for (int row = 0; row < rows; row++) {
                UNROLLED for (int i = 0; i < ROW_SUMS; i++) sums[row][i] =
                    vec_dot_values(mingled[i % 2], whole[row] + lane, i / 2, sums[row][i]);
            }
        }
    }
}

INLINE void weigh_rows(int rows, int first_row, lowtri_type type, struct weighing *state) {
    const struct row_product *product = state->product;
    for (int64_t column = 0; column < product->cache.width; column += QUANT_BLOCK) {
        alignas(CACHE_LINE) whole_weights whole[TILE_ROWS];
        round_weights(whole, rows, first_row, state, units_in(type, column));
        UNROLLED for (int first = 0; first < QUANT_BLOCK; first += 2 * LANES) {
            vec sums[TILE_ROWS][ROW_SUMS], columns[2];
            sum_columns(sums, type, rows, product->cache, bytes_in(type, column), first, whole,
                        product->ahead);
            UNROLLED for (int row = 0; row < rows; row++) {
                float *results =
                    product->vectors + (first_row + row) * product->stride + column + first;
                vec_order_columns(columns, sums[row]);
                UNROLLED for (int v = 0; v < 2; v++, results += LANES)
                    vec_store(results, vec_fma(columns[v], vec_splat(state->units[first_row + row]),
                                               vec_load(results)));
            }
        }
    }
}

INLINE void weigh_slice(lowtri_type type, struct weighing *state) {
    FOR_EACH_ROW_TILE(weigh_rows, state->product, TILE_ROWS, TILE_ROWS, type, state)
}

bool int8_row_values(const struct row_product *product) {
    const struct slice cache = product->cache;
    struct weighing state;
    state.product = product;
    gather_scales(&state);
    if (!find_units(&state)) return false;
    SPECIALISE_BY_INT8_TYPE(weigh_slice, cache.type, &state);
    return true;
}
