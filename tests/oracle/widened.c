#include "tests/oracle/widened.h"

#include <string.h>

struct widened new_widened(struct scene *scene, const lowtri_attention *call) {
    const int64_t k_count = call->keys * call->width, v_count = call->keys * value_width_of(call);
    struct widened cache = {.k = NEW(scene, double, k_count)};
    cache.v = NEW(scene, double, v_count);
    cache.has_column = NEW(scene, bool, call->keys);
    return cache;
}

void turn_to_head(struct widened *cache, const lowtri_attention *call,
                  const struct sequence *sequence, int64_t head) {
    const int64_t group = call->heads / kv_heads_of(call);
    if (head % group) return;
    cache->kv_head = head / group;
    const int64_t at = sequence->index * kv_heads_of(call) + cache->kv_head;
    cache->k_descale = call->k_descale ? call->k_descale[at] : 1;
    cache->v_descale = call->v_descale ? call->v_descale[at] : 1;
    memset(cache->has_column, 0, (size_t)call->keys);
}

void widen_column(const struct widened *cache, const lowtri_attention *call,
                  const struct sequence *sequence, int64_t column) {
    if (cache->has_column[column]) return;
    cache->has_column[column] = true;
    const int64_t width = call->width, value_width = value_width_of(call);
    widen_line(cache->k + column * width, k_line(call, sequence, cache->kv_head, column), width);
    widen_line(cache->v + column * value_width, v_line(call, sequence, cache->kv_head, column),
               value_width);
}

void widen_line(double *values, struct line line, int64_t count) {
    for (int64_t i = 0; i < count; i++) values[i] = load(line, i);
}
