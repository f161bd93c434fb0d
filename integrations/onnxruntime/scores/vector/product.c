#include "scores/vector/product.h"

#include "kernels/formats/convert.h"
#include "partial.h"

enum {
    TILE_ROWS = PANEL_SUMS / PANEL_VECTORS,
    COMPACT_STRIDE = 256, /* rows this close are as good as packed */
    STREAM_STRIDE = 512,  /* rows further apart are prefetched each on its own, */
    STREAMS = 8,          /* and the hardware follows so many at once */
};

/* A whole vector may run past a row's end, but not past the last row's. */
INLINE int64_t loadable_rows(int64_t count, int64_t stride) {
    return stride > 0 ? count - divide_up(sizeof(vec), stride) : 0;
}

/* A part of the right side, with contiguous rows. */
struct panel {
    const char *data;
    int64_t stride, first_step, steps, column;
};

INLINE void multiply_tile(const struct matrix_product *product, struct panel panel, int64_t row,
                          int rows, int vectors) {
    const int64_t result_stride = product->result_stride, left_stride = product->left_stride;
    float *results = product->results + row * result_stride + panel.column;
    const char *left[TILE_ROWS];
    vec sums[TILE_ROWS][PANEL_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) {
        left[i] = product->left[row + i];
        UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] =
            panel.first_step ? vec_load(results + i * result_stride + v * LANES) : vec_zero();
    }
    int64_t offset = panel.first_step * left_stride;
    do {
        vec right[PANEL_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) right[v] =
            vec_load(panel.data + v * sizeof(vec));
        UNROLLED for (int i = 0; i < rows; i++) {
            const vec factor = vec_splat(*(const float *)(left[i] + offset));
            UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] =
                vec_fma(right[v], factor, sums[i][v]);
        }
        offset += left_stride;
        panel.data += panel.stride;
    } while (--panel.steps);
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int v = 0; v < vectors; v++)
            vec_store(results + i * result_stride + v * LANES, sums[i][v]);
    }
}

/* The contiguous runs of the next panel, of which each tile prefetches a few. */
struct ahead {
    const char *data;
    int64_t stride, bytes, count, per_tile;
};

static struct ahead next_panel(const struct matrix_product *product, int64_t step, int64_t column) {
    column += PANEL_ROWS;
    if (column >= product->columns) {
        column = 0;
        step += PACKED_DEPTH;
    }
    const int64_t steps = min64(product->depth - step, PACKED_DEPTH);
    const int64_t columns = min64(product->columns - column, PANEL_ROWS);
    if (steps <= 0) return (struct ahead){0};
    const char *data =
        product->right + step * product->depth_stride + column * product->column_stride;
    struct ahead ahead =
        product->column_stride == sizeof(float)
            ? (struct ahead){data, product->depth_stride, columns * sizeof(float), steps, 0}
            : (struct ahead){data, product->column_stride, steps * sizeof(float), columns, 0};
    ahead.per_tile = divide_up(ahead.count * TILE_ROWS, product->rows);
    return ahead;
}

INLINE void multiply_panel(const struct matrix_product *product, struct panel panel, int vectors,
                           struct ahead ahead) {
    int64_t row = 0;
    for (; row + TILE_ROWS <= product->rows; row += TILE_ROWS) {
        for (int64_t i = min64(ahead.per_tile, ahead.count); i > 0; i--, ahead.count--) {
            prefetch_bytes(ahead.data, ahead.bytes);
            ahead.data += ahead.stride;
        }
        multiply_tile(product, panel, row, TILE_ROWS, vectors);
    }
    UNROLLED for (int rows = 1; rows < TILE_ROWS; rows++) {
        if (row + rows == product->rows) multiply_tile(product, panel, row, rows, vectors);
    }
}

static void pack_panel(const struct matrix_product *product, struct panel *panel, int64_t columns) {
    const char *rows[PACKED_DEPTH];
    for (int64_t i = 0; i < panel->steps; i++) rows[i] = panel->data + i * panel->stride;
    const struct matrix right = {{.element_stride = product->column_stride}, columns};
    /* Only whole vectors of rows transpose quickly, so the last overlaps the one before. */
    const int64_t last = max64(panel->steps - LANES, 0);
    widen_rows(product->packed, PANEL_ROWS, &right, rows, round_up(last, LANES));
    widen_rows(product->packed + last * PANEL_ROWS, PANEL_ROWS, &right, rows + last,
               panel->steps - last);
    panel->data = (const char *)product->packed;
    panel->stride = PANEL_ROWS * sizeof(float);
}

void multiply_by_tiles(const struct matrix_product *product) {
    const bool is_contiguous = product->column_stride == sizeof(float);
    const bool is_read_once = is_contiguous && product->rows <= TILE_ROWS;
    const bool is_in_place =
        is_read_once || (is_contiguous && product->depth_stride <= COMPACT_STRIDE);
    const bool streams = is_read_once && product->depth_stride > STREAM_STRIDE;
    const int64_t steps = streams ? STREAMS : PACKED_DEPTH;
    const int64_t loadable = loadable_rows(product->depth, product->depth_stride);
    for (int64_t step = 0; step < product->depth; step += steps) {
        for (int64_t column = 0; column < product->columns; column += PANEL_ROWS) {
            const int64_t columns = min64(product->columns - column, PANEL_ROWS);
            struct panel panel = {
                product->right + step * product->depth_stride + column * product->column_stride,
                product->depth_stride, step, min64(product->depth - step, steps), column};
            if (!is_in_place || (columns % LANES && step + panel.steps > loadable))
                pack_panel(product, &panel, columns);
            const struct ahead ahead =
                streams ? (struct ahead){0} : next_panel(product, step, column);
            UNROLLED for (int vectors = 1; vectors <= PANEL_VECTORS; vectors++) {
                if (vectors == divide_up(columns, LANES))
                    multiply_panel(product, panel, vectors, ahead);
            }
        }
    }
}

void multiply_by_dots(const struct matrix_product *product) {
    const int64_t bytes = product->depth * (int64_t)sizeof(float), tail = bytes % sizeof(vec);
    for (int64_t column = 0; column < product->columns; column += 4) {
        const char *right[4];
        UNROLLED for (int i = 0; i < 4; i++) right[i] =
            product->right + min64(column + i, product->columns - 1) * product->column_stride;
        for (int64_t row = 0; row < product->rows; row++) {
            const char *left = product->left[row];
            vec sums[4] = {0};
            int64_t at = 0;
            for (; at < bytes - tail; at += sizeof(vec)) {
                UNROLLED for (int i = 0; i < 4; i++) sums[i] =
                    vec_fma(vec_load(left + at), vec_load(right[i] + at), sums[i]);
            }
            UNROLLED for (int i = 0; i < 4; i++) {
                if (tail)
                    sums[i] = vec_fma(vec_load_bytes(left + at, tail),
                                      vec_load_bytes(right[i] + at, tail), sums[i]);
            }
            vec_store_sums(product->results + row * product->result_stride + column, sums);
        }
    }
}

/* Several sums, since one would wait for each addition. */
void multiply_into_one_vector(const struct matrix_product *product) {
    const float *left = (const float *)product->left[0];
    const int64_t stride = product->depth_stride, bytes = product->columns * (int64_t)sizeof(float);
    const int64_t loadable = loadable_rows(product->depth, stride);
    vec sums[4] = {0};
    int64_t step = 0;
    for (; step + 4 <= loadable; step += 4) {
        UNROLLED for (int i = 0; i < 4; i++) sums[i] = vec_fma(
            vec_load(product->right + (step + i) * stride), vec_splat(left[step + i]), sums[i]);
    }
    for (; step < product->depth; step++) {
        const char *row = product->right + step * stride;
        const vec right = bytes == sizeof(vec) ? vec_load(row) : vec_load_bytes(row, bytes);
        sums[0] = vec_fma(right, vec_splat(left[step]), sums[0]);
    }
    vec_store(product->results, (sums[0] + sums[1]) + (sums[2] + sums[3]));
}

/* A constant `most_width` spares the shuffles of the columns beyond it. */
INLINE void turn_square(float *turned, int64_t stride, const char *rows, int64_t row_stride,
                        int64_t width, int most_width) {
    vec square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) square[i] = vec_load(rows + i * row_stride);
    vec_transpose(square);
    UNROLLED for (int i = 0; i < most_width; i++) {
        if (i < width) vec_store(turned + i * stride, square[i]);
    }
}

void turn_rows(float *turned, int64_t stride, const char *rows, int64_t row_stride, int64_t count,
               int64_t width) {
    const int64_t loadable = loadable_rows(count, row_stride);
    int64_t row = 0;
    for (; row + LANES <= loadable; row += LANES, rows += LANES * row_stride) {
        if (width <= LANES / 2)
            turn_square(turned + row, stride, rows, row_stride, width, LANES / 2);
        else
            turn_square(turned + row, stride, rows, row_stride, width, LANES);
    }
    for (int64_t i = 0; i < width; i++)
        restride((char *)(turned + i * stride + row), sizeof(float), rows + i * sizeof(float),
                 row_stride, LOWTRI_F32, count - row);
}
