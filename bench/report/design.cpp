#include "bench/report/design.h"

#include <algorithm>

#include "bench/report/text.h"

namespace {

class Designer {
public:
    Designer(const Options &options, lowtri_context *context)
        : options_(options), context_(context), info_(info_of(context)) {}

    std::vector<Experiment> experiments;

    void add_masks() {
        for (const Mask &mask : options_.masks) {
            for (const int64_t length : options_.lengths) {
                Experiment &experiment = add(Section::Masks, length, length, mask);
                enter(experiment, "full").is_masked = false;
                enter(experiment, "dense").tiles.computes_hidden = true;
                enter(experiment, "skipping");
            }
        }
    }

    void add_prompts() {
        for (const int64_t length : options_.lengths) add_layers(Section::Prompt, length, length);
    }

    void add_decode() {
        for (const int64_t keys : options_.contexts)
            add_layers(Section::Decode, std::min(options_.queries, keys), keys);
    }

    /* The portable kernels come first, as the baseline. They are slow, so the length is short. */
    void add_isas() {
        const int64_t length = length_near(512);
        Experiment &experiment = add(Section::Isa, length, length);
        const problem asked = lowtri_shape_problem(&experiment.shape);
        for (const char *const *isa = info_.usable_isas; *isa; isa++) {
            const Context fixed = make_context(*isa, options_.profile, options_.threads);
            enter(experiment, *isa).tiles =
                lowtri_choose_tiling(lowtri_context_chooser(fixed.get()), &asked);
        }
        std::reverse(experiment.contenders.begin(), experiment.contenders.end());
    }

    void add_threads() {
        const int64_t length = length_near(2048);
        Experiment &experiment = add(Section::Threads, length, length);
        for (int64_t doubled = 1; doubled < 2 * info_.threads; doubled *= 2) {
            const auto threads = static_cast<int>(std::min(doubled, info_.threads));
            Contender &contender = enter(experiment, plural(threads, "thread"));
            contender.threads = threads;
            contender.tiles.threads = 0;
        }
    }

    void add_tuning() {
        if (info_.profile_status != std::string("loaded")) return;
        const int64_t length = length_near(2048), keys = options_.contexts.back();
        add_tuned_against_default(length, length);
        add_tuned_against_default(std::min(options_.queries, keys), keys);
    }

    void add_self_check() {
        const int64_t length = length_near(512);
        Experiment &experiment = add(Section::SelfCheck, length, length);
        enter(experiment, "first");
        enter(experiment, "second");
    }

private:
    int64_t length_near(int64_t wanted) const {
        return *std::min_element(
            options_.lengths.begin(), options_.lengths.end(),
            [=](int64_t a, int64_t b) { return std::abs(a - wanted) < std::abs(b - wanted); });
    }

    Experiment &add(Section section, int64_t queries, int64_t keys, const Mask &mask = {}) {
        Experiment &experiment = experiments.emplace_back();
        experiment.section = section;
        experiment.mask = mask;
        struct shape &shape = experiment.shape = options_.shape;
        shape.queries = queries;
        shape.keys = keys;
        if (options_.model) {
            const auto layer = lowtri_model_shape(&*options_.model, LAYER_GLOBAL, queries, keys);
            shape.kv_heads = layer.kv_heads;
            shape.width = layer.width;
            shape.value_width = layer.value_width;
            shape.value_in_key = layer.value_in_key;
        }
        /* How much of a cache is read decides how many are needed to keep them cold. */
        if (section == Section::Decode && mask.kind == MaskKind::Window) shape.window = mask.span;
        if (section == Section::Decode && mask.kind == MaskKind::Chunked) shape.chunk = mask.span;
        must(lowtri_workload_validate, &shape);
        return experiment;
    }

    Contender &enter(Experiment &experiment, const std::string &name) const {
        const problem asked = lowtri_shape_problem(&experiment.shape);
        Contender &contender = experiment.contenders.emplace_back();
        contender.name = name;
        contender.tiles = lowtri_choose_tiling(lowtri_context_chooser(context_), &asked);
        const int limit = contender.tiles.threads ? contender.tiles.threads : LOWTRI_MAX_THREADS;
        contender.threads = std::min(static_cast<int>(info_.threads), limit);
        return contender;
    }

    /* One experiment for each kind of layer that the model has. */
    void add_layers(Section section, int64_t queries, int64_t keys) {
        if (!options_.model) {
            if (section == Section::Decode) enter(add(section, queries, keys), "skipping");
            return;
        }
        const struct model &model = *options_.model;
        const Mask masks[LAYER_KINDS] = {
            {MaskKind::Causal}, {MaskKind::Window, model.window}, {MaskKind::Chunked, model.chunk}};
        for (int kind = 0; kind < LAYER_KINDS; kind++) {
            if (!model.layers[kind]) continue;
            Experiment &experiment = add(section, queries, keys, masks[kind]);
            experiment.layers = model.layers[kind];
            enter(experiment, "skipping");
        }
    }

    void add_tuned_against_default(int64_t queries, int64_t keys) {
        Experiment &experiment = add(Section::Tuning, queries, keys);
        const problem asked = lowtri_shape_problem(&experiment.shape);
        Contender &untuned = enter(experiment, "default");
        untuned.tiles = lowtri_default_tiling(lowtri_context_chooser(context_), &asked);
        untuned.threads = static_cast<int>(info_.threads);
        enter(experiment, "tuned");
    }

    const Options &options_;
    lowtri_context *context_;
    lowtri_info info_;
};

} // namespace

std::vector<Experiment> design_experiments(const Options &options, lowtri_context *context) {
    const auto wants = [&](Section section) {
        const auto &chosen = options.sections;
        return chosen.empty() || std::count(chosen.begin(), chosen.end(), name_of(section));
    };
    Designer designer(options, context);
    if (wants(Section::Masks)) designer.add_masks();
    if (wants(Section::Prompt)) designer.add_prompts();
    if (wants(Section::Decode) || (wants(Section::Prompt) && options.model)) designer.add_decode();
    if (wants(Section::Isa)) designer.add_isas();
    if (wants(Section::Threads)) designer.add_threads();
    if (wants(Section::Tuning)) designer.add_tuning();
    if (designer.experiments.empty())
        throw std::runtime_error("nothing to measure: the model section needs --model, and the "
                                 "tuning section a profile from lowtri-tune");
    return designer.experiments;
}

std::vector<Experiment> design_self_check(const Options &options, lowtri_context *context) {
    Designer designer(options, context);
    for (int run = 0; run < 10; run++) designer.add_self_check();
    return designer.experiments;
}
