/* Stands in for a ggml from when its attention kernel took each operand as an argument. */
#include <stddef.h>

static size_t received;

const char *ggml_version(void) {
    return "0.0.1";
}

void ggml_compute_forward_flash_attn_ext(size_t params, size_t q, size_t k, size_t v, size_t mask,
                                         size_t sinks, size_t node) {
    received = params * q * k * v * mask * sinks * node;
}

int check_nodes(double bound) {
    (void)bound;
    ggml_compute_forward_flash_attn_ext(2, 3, 5, 7, 11, 13, 17);
    return received != 510510;
}
