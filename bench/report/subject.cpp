#include "bench/report/subject.h"

#include <algorithm>

struct shape without_rules(struct shape shape) {
    shape.window = shape.chunk = shape.top_k = 0;
    shape.causal = shape.has_dense_mask = false;
    return shape;
}

Subject::Subject(const shape_flags &flags, usual_heads usual, int64_t batch)
    : flags_(flags), batch_(batch) {
    if (flags.calls_path) {
        calls_ = std::make_shared<recording>();
        must(lowtri_flags_calls, &flags, calls_.get());
        if (!prompt(0) && !step(0, 0))
            throw std::runtime_error("the report times inference, and the recorded calls are all "
                                     "backward passes, reproducible or with dropout");
    } else {
        must(lowtri_flags_model, &flags, usual, &model_);
    }
    flags_.calls_path = flags_.model_path = nullptr; /* they do not outlive the command line */
}

std::vector<Layers> Subject::layers(bool is_prompt, int64_t queries, int64_t keys) const {
    std::vector<Layers> found;
    if (auto shape = calls_ ? costliest(is_prompt, queries, keys) : std::nullopt) {
        shape->queries = queries;
        shape->keys = keys;
        found.push_back({*shape, 1});
    }
    for (int i = 0; i < model_.group_count; i++) {
        const layer_group &group = model_.groups[i];
        if (!lowtri_layer_runs(&model_, &group.layer, is_prompt)) continue;
        struct shape shape = lowtri_layer_shape(&model_, &group.layer, queries, keys);
        shape.batch *= batch_;
        lowtri_apply_type_flags(&flags_, &shape);
        must(lowtri_shape_validate, &shape);
        found.push_back({shape, group.count});
    }
    return found;
}

std::optional<struct shape> Subject::costliest(bool is_prompt, int64_t queries,
                                               int64_t keys) const {
    if (calls_) {
        for (int i = 0; i < calls_->summary.count; i++) {
            const call_tally &tally = calls_->summary.tallies[i];
            if (!is_plain_inference(&tally.kind) || is_recorded_step(&tally) == is_prompt) continue;
            struct shape shape = calls_->shapes[i];
            if (!is_prompt) shape.queries = std::min<int64_t>(shape.queries, MAX_STEP_QUERIES);
            return shape;
        }
        return {};
    }
    const std::vector<Layers> all = layers(is_prompt, queries, keys);
    const auto cost = [](const Layers &each) {
        return each.count * lowtri_shape_flops(&each.shape);
    };
    const auto is_cheaper = [&](const Layers &a, const Layers &b) { return cost(a) < cost(b); };
    if (all.empty()) return {};
    return std::max_element(all.begin(), all.end(), is_cheaper)->shape;
}

std::vector<Layers> Subject::prompt_layers(int64_t tokens) const {
    return layers(true, tokens, tokens);
}

std::vector<Layers> Subject::step_layers(int64_t queries, int64_t keys) const {
    return layers(false, std::min(queries, keys), keys);
}

std::optional<struct shape> Subject::prompt(int64_t tokens) const {
    return costliest(true, tokens, tokens);
}

std::optional<struct shape> Subject::step(int64_t queries, int64_t keys) const {
    return costliest(false, std::min(queries, keys), keys);
}

struct shape Subject::bare_shape() const {
    constexpr int64_t LONG = 4096;
    const std::optional<struct shape> of_prompt = prompt(LONG);
    struct shape shape = of_prompt ? *of_prompt : step(1, LONG).value();
    if (!calls_) shape.batch = batch_;
    shape.queries = shape.keys = 0;
    return without_rules(shape);
}

int64_t Subject::most_tokens() const {
    int64_t most = model_.max_tokens;
    for (int i = 0; calls_ && i < calls_->summary.count; i++)
        most = std::max(most, calls_->shapes[i].keys);
    return most;
}

/* A dense mask that is not causal is taken for padding, which it nearly always is. */
static bool has_mask(const call_kind &call, MaskKind kind) {
    const bool is_causal = has_call_trait(&call, CALL_CAUSAL);
    switch (kind) {
    case MaskKind::Prefix: return has_call_trait(&call, CALL_PREFIX);
    case MaskKind::BlockSparse: return has_call_trait(&call, CALL_BLOCK_MASK);
    case MaskKind::SharedPrefix: return has_call_trait(&call, CALL_SHARED_KEYS);
    case MaskKind::Padding:
        return !is_causal &&
               (has_call_trait(&call, CALL_PADDED) || call.mask_type != NO_DENSE_MASK);
    default: return false;
    }
}

std::optional<Mask> Subject::mask(MaskKind kind) const {
    for (int i = 0; calls_ && i < calls_->summary.count; i++) {
        if (has_mask(calls_->summary.tallies[i].kind, kind)) return Mask{kind};
        const Mask own = mask_of(calls_->shapes[i]);
        if (own.kind == kind) return own;
    }
    for (int i = 0; i < model_.group_count; i++) {
        const layer &each = model_.groups[i].layer;
        const bool takes_padding =
            each.role == ROLE_ENCODER && !each.fixed_keys && each.kind != LAYER_CHUNKED;
        if (kind == MaskKind::Padding && takes_padding) return Mask{kind};
        const Mask own = mask_of(lowtri_layer_shape(&model_, &each, 1, 1));
        if (own.kind == kind) return own;
    }
    return {};
}

double Subject::share_of_steps() const {
    double all = 0, steps = 0;
    for (int i = 0; i < calls_->summary.count; i++) {
        const call_tally &tally = calls_->summary.tallies[i];
        if (!is_plain_inference(&tally.kind)) continue;
        all += seconds_of(&tally);
        if (is_recorded_step(&tally)) steps += seconds_of(&tally);
    }
    return all > 0 ? steps / all : 0;
}
