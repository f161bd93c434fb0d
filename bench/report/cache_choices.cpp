#include "bench/report/cache_choices.h"

#include <set>

#include "measure/command/text.h"

namespace {

/* Choices with equal ones run the same code. */
std::vector<int> arithmetic_of(const lowtri_context *context, const CacheChoice &choice) {
    std::vector<int> arithmetic;
    for (const struct shape &shape : choice.shapes) {
        const problem asked = lowtri_shape_problem(&shape);
        const chooser *rules = lowtri_context_chooser(context);
        const tiling chosen = lowtri_default_tiling(rules, &asked);
        const engine_id engine =
            lowtri_choose_engine(rules, &chosen, algorithm_for(&chosen, &asked), &asked);
        arithmetic.insert(arithmetic.end(), {shape.key_type, value_type_of(&shape), engine});
    }
    return arithmetic;
}

} // namespace

std::string cache_type_text(const struct shape &shape) {
    std::string text = format_of(shape.key_type).name;
    if (value_type_of(&shape) != shape.key_type)
        text += format("/%s", format_of(value_type_of(&shape)).name);
    return text;
}

std::vector<CacheChoice> cache_choices(const lowtri_context *context,
                                       const std::vector<struct shape> &shapes) {
    std::vector<CacheChoice> choices;
    std::set<std::vector<int>> seen;
    const auto offer = [&](const std::vector<struct shape> &variants) {
        for (const struct shape &shape : variants)
            if (lowtri_shape_validate(&shape, nullptr) != LOWTRI_OK) return;
        const struct shape &first = variants.front();
        const CacheChoice choice{
            cache_type_text(first) + ", " + lowtri_precision_names[first.precision], variants};
        if (seen.insert(arithmetic_of(context, choice)).second) choices.push_back(choice);
    };
    offer(shapes);
    for (int type = 0; type < TYPE_COUNT; type++) {
        if (!(CACHE_TYPES >> type & 1)) continue;
        for (const lowtri_precision precision : {LOWTRI_PRECISION_DEFAULT, LOWTRI_PRECISION_HALF,
                                                 LOWTRI_PRECISION_FAST, LOWTRI_PRECISION_F32}) {
            std::vector<struct shape> variants = shapes;
            for (struct shape &shape : variants) {
                set_cache_type(&shape, static_cast<lowtri_type>(type));
                shape.precision = precision;
            }
            offer(variants);
        }
    }
    return choices;
}

struct shape within_reach(struct shape shape) {
    constexpr double MOST_FLOPS = 1.5e9, MOST_ELEMENTS = 20e6;
    constexpr int64_t LEAST_QUERIES = 64;
    const auto is_too_much = [&] {
        const auto rows = static_cast<double>(shape.batch) * shape.kv_heads * shape.keys;
        return lowtri_shape_flops(&shape) > MOST_FLOPS ||
               rows * (shape.width + shape.value_width) > MOST_ELEMENTS;
    };
    while (is_too_much() && shape.batch > 1) shape.batch /= 2;
    while (is_too_much() && shape.queries >= 2 * LEAST_QUERIES) shape.queries /= 2;
    while (is_too_much() && shape.keys >= 2 * shape.queries) shape.keys /= 2;
    return shape;
}
