#include "tune/targets.h"

namespace {

void add_suite(const ShapeFlags &flags, std::vector<shape> &shapes) {
    const int types = flags.key_type ? 1 << LOWTRI_F32 : SUITE_TYPES;
    for (int type = 0; type < TYPE_COUNT; type++) {
        if (!(types >> type & 1)) continue;
        for (shape row : lowtri_suite) {
            row.key_type = lowtri_type(type);
            /* Prefill widens a quantised tile once for many rows, so it has little to gain. */
            if (is_quantised(row.key_type) && !is_generation_step(row.queries)) continue;
            if (has_trait(row.key_type, FORMAT_FLOAT)) row.query_type = row.key_type;
            shapes.push_back(flags.retyped(row));
        }
    }
}

/* Lengths that the user asked for apply to every layer, as they are. */
void add_layers(const Subject &subject, Lengths at, bool is_asked, std::vector<shape> &shapes) {
    const model &stack = subject.stack();
    for (int i = 0; i < stack.group_count; i++) {
        const layer &each = stack.groups[i].layer;
        if (!is_asked && each.role == ROLE_ENCODER && at.queries != at.keys) continue;
        if (!is_asked && !lowtri_layer_runs(&stack, &each, !is_generation_step(at.queries)))
            continue;
        shape found = lowtri_layer_shape(&stack, &each, at.queries, at.keys);
        if (is_asked) found.batch = 1, found.queries = at.queries, found.keys = at.keys;
        shapes.push_back(subject.flags().retyped(found));
    }
}

} // namespace

std::vector<shape> shapes_of(const Subject &subject, Lengths given) {
    constexpr Lengths USUAL[] = {{1, 4096},   {1024, 1024}, {1, 512},     {256, 256}, {8, 4096},
                                 {256, 8192}, {1, 32768},   {2048, 2048}, {32, 32}};
    std::vector<shape> shapes;
    if (const recording *calls = subject.calls()) {
        shapes.assign(calls->shapes, calls->shapes + subject.calls_within(0.99));
    } else if (is_suite(subject, given)) {
        add_suite(subject.flags(), shapes);
    } else if (const auto [queries, keys] = given; queries || keys) {
        add_layers(subject, {queries ? queries : keys, keys ? keys : queries}, true, shapes);
    } else {
        for (const Lengths usual : USUAL)
            add_layers(subject, {subject.clipped(usual.queries), subject.clipped(usual.keys)},
                       false, shapes);
    }
    return shapes;
}

std::vector<shape> one_of_each_class(const lowtri_context *context,
                                     const std::vector<shape> &shapes) {
    std::vector<shape> firsts;
    for (const shape &each : shapes) {
        const auto is_alike = [&](const shape &first) {
            return is_same_class(context, each, first);
        };
        if (std::none_of(firsts.begin(), firsts.end(), is_alike)) firsts.push_back(each);
    }
    return firsts;
}
