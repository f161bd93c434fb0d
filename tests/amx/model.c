#include "tests/amx/model.h"

#include <string.h>

atomic_llong model_products;
enum planted_fault planted_fault;

typedef uint32_t lanes __attribute__((vector_size(TILE_LANES * 4), aligned(4)));
typedef float floats __attribute__((vector_size(TILE_LANES * 4), aligned(4)));

/* A thread holds one from configuring to releasing. Its own storage would come out of its stack,
 * which a test measures. */
static struct register_file {
    atomic_bool is_held;
    struct tile_shapes shapes;
    lanes tiles[TILE_COUNT][TILE_ROWS];
} register_files[64];
static _Thread_local struct register_file *state;

static void require(bool holds) {
    if (!holds) __builtin_trap();
}

bool model_is_configured(void) {
    return state != NULL;
}

void model_configure(const struct tile_shapes *shapes) {
    require(shapes->palette == 1 && !shapes->start_row);
    for (size_t i = 0; i < sizeof shapes->reserved; i++) require(!shapes->reserved[i]);
    for (size_t i = 0; i < sizeof shapes->rows; i++) {
        require(shapes->rows[i] <= (i < TILE_COUNT ? TILE_ROWS : 0));
        require(shapes->row_bytes[i] <= sizeof(lanes) && !shapes->rows[i] == !shapes->row_bytes[i]);
    }
    for (size_t i = 0; !state; i = (i + 1) % (sizeof register_files / sizeof *register_files))
        if (!atomic_exchange(&register_files[i].is_held, true)) state = &register_files[i];
    memset(state->tiles, 0, sizeof state->tiles);
    state->shapes = *shapes;
}

void model_release(void) {
    if (state) state->is_held = false;
    state = NULL;
}

static void require_usable(int tile) {
    require(model_is_configured() && state->shapes.rows[tile] &&
            state->shapes.row_bytes[tile] % 4 == 0);
}

void model_zero(int tile) {
    require_usable(tile);
    if (planted_fault != SUMS_NOT_CLEARED) memset(state->tiles[tile], 0, sizeof state->tiles[tile]);
}

void model_load(int tile, const float *first, int64_t stride) {
    require_usable(tile);
    const size_t bytes = state->shapes.row_bytes[tile];
    if (planted_fault == ROWS_END_TO_END) stride = (int64_t)(bytes / sizeof *first);
    for (int row = 0; row < state->shapes.rows[tile]; row++)
        memcpy(&state->tiles[tile][row], first + row * stride, bytes);
}

void model_store(int tile, float *first, int64_t stride) {
    require_usable(tile);
    for (int row = 0; row < state->shapes.rows[tile]; row++)
        memcpy(first + row * stride, &state->tiles[tile][row], state->shapes.row_bytes[tile]);
}

static float as_float(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The first and second halves of the pairs are summed apart. A product of two bf16 is exact, and
 * the kernels' float mode flushes subnormals as the instruction does. */
void model_multiply(int sums, int left, int right) {
    require_usable(sums), require_usable(left), require_usable(right);
    const struct tile_shapes *shapes = &state->shapes;
    require(sums != left && sums != right && left != right);
    require(shapes->rows[sums] == shapes->rows[left] &&
            shapes->row_bytes[sums] == shapes->row_bytes[right] &&
            shapes->row_bytes[left] == 4 * shapes->rows[right]);
    const int steps = shapes->rows[right] - (planted_fault == LAST_STEP_MISSING);
    for (int row = 0; row < shapes->rows[sums]; row++) {
        floats first = {0}, second = {0};
        for (int step = 0; step < steps; step++) {
            const uint32_t pair = planted_fault == TRANSPOSED_LEFT ? state->tiles[left][step][row]
                                                                   : state->tiles[left][row][step];
            lanes pairs = state->tiles[right][step];
            if (planted_fault == SWAPPED_PAIRS) pairs = pairs << 16 | pairs >> 16;
            first += as_float(pair << 16) * (floats)(pairs << 16);
            second += as_float(pair & 0xffff0000) * (floats)(pairs & 0xffff0000);
        }
        state->tiles[sums][row] = (lanes)((floats)state->tiles[sums][row] + (first + second));
    }
    atomic_fetch_add_explicit(&model_products, 1, memory_order_relaxed);
}
