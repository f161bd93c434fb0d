/* Stands in for a ggml of another version than the hook was built against. */
#include <stddef.h>

static size_t received;

const char *ggml_version(void) {
    return "0.0.1";
}

void ggml_compute_forward_flash_attn_ext(size_t params, size_t node) {
    received = 10 * params + node;
}

int check_nodes(double bound) {
    (void)bound;
    ggml_compute_forward_flash_attn_ext(2, 3);
    return received != 23;
}
