#include "kernels/backward/key_sums.h"

#include "kernels/formats/convert.h"
#include "register_tile.h"

enum { TALLEST_TILE = PANEL_SUMS / PANEL_VECTORS };

/* A band is summed from zero and then added, as forward's tiles are. */
INLINE void add_tile(int key_count, int vectors, const struct band_product *product, int64_t key,
                     int64_t column) {
    vec sums[TALLEST_TILE][PANEL_VECTORS];
    UNROLLED for (int i = 0; i < key_count; i++) {
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = vec_zero();
    }
    const struct band_share *panel = product->panels;
    do {
        multiply_keys(sums, key_count, vectors, tile_fma, panel->rows + column * PANEL_ROWS,
                      panel->scalars + key * PANEL_ROWS, PANEL_ROWS, panel->row_count);
    } while (BAND_PANELS > 1 && ++panel < product->panels + product->panel_count);

    float *results = product->sums + key * product->stride + column;
    const int64_t stride = product->stride;
    UNROLLED for (int i = 0; i < key_count; i++, results += stride) {
        UNROLLED for (int v = 0; v < vectors; v++)
            vec_store(results + v * LANES, vec_load(results + v * LANES) + sums[i][v]);
    }
}

/* Tall tiles while they leave a whole number of short ones. */
INLINE void add_columns(int vectors, const struct band_product *product, int64_t column) {
    for (int64_t key = product->keys.begin; key < product->keys.end;) {
        const int64_t left_after = product->keys.end - key - TALLEST_TILE;
        if (left_after == 0 || left_after >= PANEL_GRAIN) {
            add_tile(TALLEST_TILE, vectors, product, key, column);
            key += TALLEST_TILE;
        } else {
            add_tile(PANEL_GRAIN, vectors, product, key, column);
            key += PANEL_GRAIN;
        }
    }
}

void add_band(const struct band_product *product) {
    for (int64_t column = 0; column < product->width; column += PANEL_ROWS) {
        const int64_t vectors = divide_up(min64(product->width - column, PANEL_ROWS), LANES);
        UNROLLED for (int constant = 1; constant <= PANEL_VECTORS; constant++) {
            if (vectors == constant) add_columns(constant, product, column);
        }
    }
}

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
