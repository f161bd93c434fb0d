#include "bench/report/design.h"

#include <algorithm>

#include "bench/report/cache_choices.h"
#include "measure/command/text.h"

namespace {

int64_t nearest(const std::vector<int64_t> &lengths, int64_t wanted) {
    return *std::min_element(lengths.begin(), lengths.end(), [=](int64_t a, int64_t b) {
        return std::abs(a - wanted) < std::abs(b - wanted);
    });
}

class Designer {
public:
    Designer(const Options &options, lowtri_context *context)
        : options_(options), subject_(options.subject), context_(context), info_(info_of(context)) {
    }

    std::vector<Experiment> experiments;

    /* The costliest, until the rest could hardly matter. */
    void add_calls() {
        constexpr int MOST_ROWS = 12;
        for (int i = 0; i < std::min(subject_.calls_within(0.98), MOST_ROWS); i++) {
            Experiment &experiment = add(Section::Calls, subject_.calls()->shapes[i]);
            experiment.tally = &subject_.calls()->summary.tallies[i];
            enter(experiment, "skipping");
        }
    }

    void add_caches() {
        std::vector<struct shape> shapes = prompt_and_step(512, nearest(options_.contexts, 8192));
        for (struct shape &shape : shapes) shape = within_reach(shape);
        const std::vector<CacheChoice> choices = cache_choices(context_, shapes);
        for (size_t i = 0; i < shapes.size(); i++) {
            Experiment &experiment = add(Section::Caches, shapes[i]);
            for (const CacheChoice &choice : choices)
                enter(experiment, choice.name, choice.shapes[i]);
        }
    }

    void add_masks() {
        for (const Mask &mask : options_.masks) {
            for (const int64_t length : options_.lengths) {
                struct shape shape = options_.shape;
                shape.queries = shape.keys = length;
                Experiment &experiment = add(Section::Masks, shape);
                experiment.mask = mask;
                enter(experiment, "full");
                enter(experiment, "dense").tiles.computes_hidden = true;
                enter(experiment, "skipping");
                for (const int entry : {DENSE, SKIPPING})
                    experiment.contenders[entry].is_masked = true;
            }
        }
    }

    /* A step of many sequences takes far more memory than the rest, which should not fail for it.
     */
    void add_sharing(const Mask &prefix) {
        for (const int64_t context : options_.contexts) {
            const std::optional<struct shape> step =
                subject_.costliest(STEP, options_.queries, context);
            if (!step) return;
            struct shape shape = without_rules(*step);
            shape.causal = true;
            shape.batch = prefix.span;
            shape.keys = (context + PAGE_TOKENS - 1) / PAGE_TOKENS * PAGE_TOKENS;
            shape.queries = options_.queries;
            Experiment &experiment = experiments.emplace_back();
            experiment.section = Section::Sharing;
            experiment.shape = shape;
            experiment.mask = prefix;
            if (lowtri_workload_validate(&shape, nullptr) != LOWTRI_OK)
                experiment.left_out = "did not fit in memory";
            enter(experiment, "private");
            enter(experiment, "shared").is_masked = true;
        }
    }

    void add_prompts() {
        if (!subject_.model()) return;
        /* Some encoders take one length only. */
        const int64_t fixed = subject_.model()->groups[0].layer.fixed_keys;
        for (const int64_t length : fixed ? std::vector{fixed} : options_.lengths)
            add_layers(Section::Prompt, subject_.layers(PROMPT, length, length), length);
    }

    void add_decode() {
        for (const int64_t keys : options_.contexts)
            add_layers(Section::Decode, subject_.layers(STEP, options_.queries, keys), keys);
    }

    /* The portable kernels come first, as the baseline. They are slow, so the length is short. */
    void add_isas() {
        const struct shape shape = prompt_and_step(512, options_.contexts.front()).front();
        Experiment &experiment = add(Section::Isa, subject_.calls() ? within_reach(shape) : shape);
        for (const char *const *isa = info_.usable_isas; *isa; isa++) {
            const Context fixed = make_context(*isa, options_.profile, options_.threads);
            enter(experiment, *isa).tiles = chosen_tiling(fixed.get(), experiment.shape);
        }
        std::reverse(experiment.contenders.begin(), experiment.contenders.end());
    }

    void add_threads() {
        for (const struct shape &shape : prompt_and_step(2048, nearest(options_.contexts, 8192))) {
            Experiment &experiment = add(Section::Threads, shape);
            for (int64_t doubled = 1; doubled < 2 * info_.threads; doubled *= 2) {
                const auto threads = static_cast<int>(std::min(doubled, info_.threads));
                Contender &contender = enter(experiment, plural(threads, "thread"));
                contender.threads = threads;
                contender.tiles.threads = 0;
            }
        }
    }

    void add_tuning() {
        if (info_.profile_status != std::string("loaded")) return;
        for (const struct shape &shape : prompt_and_step(2048, options_.contexts.back())) {
            Experiment &experiment = add(Section::Tuning, shape);
            Contender &untuned = enter(experiment, "default");
            untuned.tiles = default_tiling(context_, shape);
            untuned.threads = static_cast<int>(info_.threads);
            enter(experiment, "tuned");
        }
    }

    void add_self_check() {
        Experiment &experiment =
            add(Section::SelfCheck, prompt_and_step(512, options_.contexts.front()).front());
        enter(experiment, "first");
        enter(experiment, "second");
    }

private:
    /* A subject has at least one of the two. */
    std::vector<struct shape> prompt_and_step(int64_t near_length, int64_t context) const {
        const int64_t length = nearest(options_.lengths, near_length);
        std::vector<struct shape> shapes;
        for (const auto &shape : {subject_.costliest(PROMPT, length, length),
                                  subject_.costliest(STEP, options_.queries, context)})
            if (shape) shapes.push_back(*shape);
        return shapes;
    }

    Experiment &add(Section section, const struct shape &shape) {
        must(lowtri_workload_validate, &shape);
        Experiment &experiment = experiments.emplace_back();
        experiment.section = section;
        experiment.shape = shape;
        experiment.mask = mask_of(shape);
        return experiment;
    }

    Contender &enter(Experiment &experiment, const std::string &name,
                     const std::optional<struct shape> &own_shape = {}) const {
        Contender &contender = experiment.contenders.emplace_back();
        contender.name = name;
        contender.own_shape = own_shape;
        /* A profile would favour the one cache type that it was tuned for. */
        contender.tiles = own_shape ? default_tiling(context_, *own_shape)
                                    : chosen_tiling(context_, experiment.shape);
        const int limit = contender.tiles.threads ? contender.tiles.threads : LOWTRI_MAX_THREADS;
        contender.threads = std::min(static_cast<int>(info_.threads), limit);
        return contender;
    }

    void add_layers(Section section, const std::vector<Layers> &kinds, int64_t tokens) {
        for (const Layers &layers : kinds) {
            Experiment &experiment = add(section, layers.shape);
            experiment.layers = subject_.model() ? layers.count : 0;
            experiment.tokens = tokens;
            enter(experiment, "skipping");
        }
    }

    const Options &options_;
    const Subject &subject_;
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
    if (wants(Section::Calls)) designer.add_calls();
    if (wants(Section::Masks)) designer.add_masks();
    if (options.shared_prefix && (wants(Section::Masks) || wants(Section::Sharing)))
        designer.add_sharing(*options.shared_prefix);
    if (wants(Section::Prompt)) designer.add_prompts();
    if (wants(Section::Decode) || (wants(Section::Prompt) && options.subject.model()))
        designer.add_decode();
    if (wants(Section::Caches)) designer.add_caches();
    if (wants(Section::Isa)) designer.add_isas();
    if (wants(Section::Threads)) designer.add_threads();
    if (wants(Section::Tuning)) designer.add_tuning();
    const auto fits = [](const Experiment &experiment) { return experiment.left_out.empty(); };
    if (!designer.experiments.empty() &&
        std::none_of(designer.experiments.begin(), designer.experiments.end(), fits))
        must(lowtri_workload_validate, &designer.experiments.front().shape);
    if (designer.experiments.empty())
        throw std::runtime_error(
            "nothing to measure: the model section needs --model, calls needs --calls, tuning a "
            "profile from lowtri-tune, and masks, sharing and decode a workload that has them");
    return designer.experiments;
}

std::vector<Experiment> design_self_check(const Options &options, lowtri_context *context) {
    Designer designer(options, context);
    for (int run = 0; run < 10; run++) designer.add_self_check();
    return designer.experiments;
}
