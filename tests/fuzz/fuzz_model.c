/* Any text as a model's config.json: it is refused with a reason, or gives shapes that can run. */
#include <math.h>

#include "tests/fuzz/fuzz.h"
#include "tests/report/config_text.h"

static bool is_width(int64_t width) {
    return width > 0 && width <= LOWTRI_MAX_WIDTH;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    struct model model;
    lowtri_error error = {0};
    if (parse_config((const char *)bytes, count, &model, &error) != LOWTRI_OK) {
        REQUIRE(error.message[0]);
        return 0;
    }
    for (const char *letter = model.name; *letter; letter++) REQUIRE((uint8_t)*letter >= ' ');
    REQUIRE(isfinite(model.softcap) && model.softcap >= 0);
    REQUIRE(model.group_count > 0 && model.assumptions.count <= MAX_ASSUMPTIONS);
    for (int i = 0; i < model.group_count; i++) {
        const struct layer *layer = &model.groups[i].layer;
        REQUIRE(model.groups[i].count > 0 && (layer->kind == LAYER_GLOBAL) == (layer->reach == 0));
        for (int64_t queries = 1; queries <= 512; queries *= 512) {
            const struct shape shape = lowtri_layer_shape(&model, layer, queries, 512);
            REQUIRE(shape.heads > 0 && shape.kv_heads > 0 && shape.heads % shape.kv_heads == 0);
            REQUIRE(is_width(shape.width) && is_width(shape.value_width));
        }
    }
    return 0;
}
