/* Any text as a tuning profile: it is refused with a reason, or every entry is safe to run. */
#include "kernels/contract/formats.h"
#include "tests/fuzz/fuzz.h"
#include "tests/machine/parse_profile.h"

static bool is_tile(int32_t size, int32_t most) {
    return size > 0 && size <= most && size % TILE_STEP == 0;
}

static void check_entry(const struct profile_entry *entry) {
    const struct tiling *tiling = &entry->tiling;
    const struct problem *problem = &entry->problem;
    REQUIRE(tiling->kernels && !tiling->computes_hidden);
    REQUIRE(is_tile(tiling->query_tile, MAX_QUERY_TILE) && is_tile(tiling->key_tile, MAX_KEY_TILE));
    for (enum variant i = 0; i < VARIANT_COUNT; i++)
        REQUIRE(tiling->variants.picks[i] < value_count(i));
    REQUIRE(tiling->threads >= 0 && tiling->threads <= LOWTRI_MAX_THREADS);
    REQUIRE(tiling->placement == PLACEMENT_SPREAD || tiling->placement == PLACEMENT_COMPACT);
    REQUIRE((FLOAT_TYPES >> problem->query_type & 1) && (CACHE_TYPES >> problem->key_type & 1));
    REQUIRE(problem->width > 0 && problem->width <= LOWTRI_MAX_WIDTH);
    REQUIRE(problem->group > 0 && problem->queries > 0 && problem->keys > 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    struct profile_entries entries = {0};
    lowtri_error error = {0};
    if (parse_profile((const char *)bytes, count, &entries, &error) != LOWTRI_OK) {
        REQUIRE(error.message[0]);
        return 0;
    }
    for (int i = 0; i < entries.count; i++)
        if (!entries.items[i].is_stale) check_entry(&entries.items[i]);
    free(entries.items);
    return 0;
}
