/* Any text as a model's config.json: it is refused with a reason, or gives shapes that can run. */
#include <math.h>

#include "measure/model.h"
#include "tests/fuzz/fuzz.h"

static bool is_width(int64_t width) {
    return width > 0 && width <= LOWTRI_MAX_WIDTH;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
    struct model model;
    lowtri_error error = {0};
    if (lowtri_model_parse((const char *)bytes, count, &model, &error) != LOWTRI_OK) {
        REQUIRE(error.message[0]);
        return 0;
    }
    for (const char *letter = model.name; *letter; letter++) REQUIRE((uint8_t)*letter >= ' ');
    REQUIRE(isfinite(model.softcap) && model.softcap >= 0);
    REQUIRE(!model.layers[LAYER_WINDOW] || model.window > 0);
    REQUIRE(!model.layers[LAYER_CHUNKED] || model.chunk > 0);

    int64_t layers = 0;
    for (enum layer_kind kind = 0; kind < LAYER_KINDS; kind++) {
        REQUIRE(model.layers[kind] >= 0);
        layers += model.layers[kind];
        for (int64_t queries = 1; model.layers[kind] && queries <= 512; queries *= 512) {
            const struct shape shape = lowtri_model_shape(&model, kind, queries, 512);
            REQUIRE(shape.heads > 0 && shape.kv_heads > 0 && shape.heads % shape.kv_heads == 0);
            REQUIRE(is_width(shape.width) && is_width(shape.value_width));
        }
    }
    REQUIRE(layers > 0);
    return 0;
}
