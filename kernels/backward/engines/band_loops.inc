/* The loops over a band's register tiles. Each engine includes them once, and defines sum_share and
 * add_sum. */
#include "kernels/backward/engine.h"

/* Adds one panel's rows to the sums of some keys from `key` on. */
INLINE void sum_share(vec sums[][PANEL_VECTORS], int key_count, int vectors,
                      const struct band_share *share, int64_t key, int64_t column);

/* `key_units` are the engine's own. */
INLINE vec add_sum(vec total, vec sum, const float *key_units, int64_t key);

enum { TALLEST_TILE = PANEL_SUMS / PANEL_VECTORS };

/* A band is summed from zero and then added, as forward's tiles are. */
INLINE void add_tile(int key_count, int vectors, const struct band_product *product,
                     const float *key_units, int64_t key, int64_t column) {
    vec sums[TALLEST_TILE][PANEL_VECTORS];
    UNROLLED for (int i = 0; i < key_count; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = vec_zero();
    }
    const struct band_share *share = product->panels;
    do {
        sum_share(sums, key_count, vectors, share, key, column);
    } while (BAND_PANELS > 1 && ++share < product->panels + product->panel_count);

    float *results = product->sums + key * product->stride + column;
    const int64_t stride = product->stride;
    UNROLLED for (int i = 0; i < key_count; i++, results += stride) {
        UNROLLED for (int v = 0; v < vectors; v++)
            vec_store(results + v * LANES,
                      add_sum(vec_load(results + v * LANES), sums[i][v], key_units, key + i));
    }
}

/* Tall tiles while they leave a whole number of short ones. */
INLINE void add_columns(int vectors, const struct band_product *product, const float *key_units,
                        int64_t column) {
    for (int64_t key = product->keys.begin; key < product->keys.end;) {
        prefetch_some(product->ahead, INTO_L2);
        const int64_t left_after = product->keys.end - key - TALLEST_TILE;
        if (left_after == 0 || left_after >= PANEL_GRAIN) {
            add_tile(TALLEST_TILE, vectors, product, key_units, key, column);
            key += TALLEST_TILE;
        } else {
            add_tile(PANEL_GRAIN, vectors, product, key_units, key, column);
            key += PANEL_GRAIN;
        }
    }
}

INLINE void run_band_product(const struct band_product *product, const float *key_units) {
    for (int64_t column = 0; column < product->width; column += PANEL_ROWS) {
        const int64_t vectors = divide_up(min64(product->width - column, PANEL_ROWS), LANES);
        UNROLLED for (int constant = 1; constant <= PANEL_VECTORS; constant++) {
            if (vectors == constant) add_columns(constant, product, key_units, column);
        }
    }
}
