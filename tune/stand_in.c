#include "tune/stand_in.h"

enum { LEAST_KEYS = 2048, LEAST_QUERIES = 256, LEAST_DECODED_HEADS = 64 };

bool lowtri_halve_work(struct shape *shape, int64_t least_rows) {
    const int64_t group = shape->heads / shape->kv_heads;
    const double rows = (double)shape->batch * (double)shape->heads * (double)shape->queries;
    const bool has_spare_rows = rows >= 2 * (double)least_rows;
    if (is_generation_step(shape->queries)) {
        if (shape->batch / 2 * shape->kv_heads < LEAST_DECODED_HEADS) return false;
        shape->batch /= 2;
    } else if (has_spare_rows && shape->batch > 1) {
        shape->batch = (shape->batch + 1) / 2;
    } else if (has_spare_rows && shape->kv_heads > 1) {
        shape->kv_heads = (shape->kv_heads + 1) / 2;
        shape->heads = shape->kv_heads * group;
    } else if (shape->keys / 2 >= shape->queries && shape->keys / 2 >= LEAST_KEYS) {
        shape->keys /= 2;
    } else if (has_spare_rows && shape->queries / 2 >= LEAST_QUERIES) {
        shape->queries /= 2;
    } else {
        return false;
    }
    return true;
}
