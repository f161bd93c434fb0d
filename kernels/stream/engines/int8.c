#include "kernels/stream/engines/int8.h"

#include "kernels/stream/engines/panel.h"

/* V need not be in blocks because K is. */
static void values(const struct row_product *product) {
    if (has_trait(product->cache.type, FORMAT_INT8) && int8_row_values(product)) return;
    ordered_values(product);
}

const struct decode_engine int8_stream = {
    .name = "int8",
    .id = ENGINE_INT8,
    .uses_panel = true,
    .has_limits = true,
    .pack_query = round_query,
    .scores = int8_row_scores,
    .values = values,
};
