#include "spelled/gain.h"

enum {
    WIDE_HEAD = 256,
    VERY_WIDE_HEAD = 512,
    FEW_QUERIES = 12,
    FEW_KEYS = 128,
};

static bool is_at_most(int64_t extent, int64_t most) {
    return extent != UNKNOWN && extent <= most;
}

static bool copies(const struct moves *moves) {
    for (int i = 0; i < moves->count; i++)
        if (moves->list[i].kind != RESHAPE) return true;
    return false;
}

static bool leave(struct claim *claim, const char *reason) {
    claim->cure = "Leave lowtri out of this session";
    return decline(claim, "%s", reason);
}

bool require_gain(struct claim *claim, const struct pattern *pattern, value_ref weights,
                  value_ref v) {
    const int64_t queries = declared_extent(weights, -2), keys = declared_extent(weights, -1);
    if (is_constant(v)) return leave(claim, "its values are weights, which the runtime packs once");

    /* The products are then nearly all of the work, unless the runtime must copy the heads. */
    const int64_t width = max64(pattern->declared_width, declared_extent(v, -1));
    const bool is_bare_and_very_wide = width >= VERY_WIDE_HEAD && !pattern->term_count;
    const bool spares_a_copy = copies(&pattern->v.moves) && declared_extent(weights, -3) != 1;
    if (width >= WIDE_HEAD && queries > FEW_QUERIES && !spares_a_copy &&
        is_at_most(keys, is_bare_and_very_wide ? MOST_CACHED_KEYS : FEW_KEYS))
        return leave(claim, "the runtime is as fast for so few keys on such wide heads");
    return true;
}
