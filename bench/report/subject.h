/* What a report is about: recorded calls, a model, or the shape that the flags give. */
#pragma once

#include <optional>

#include "bench/report/masks.h"

/* Layers of one shape, with their rules and lengths. */
struct Layers {
    struct shape shape;
    int64_t count;
};

struct shape without_rules(struct shape shape);

class Subject {
public:
    Subject() = default;
    Subject(const shape_flags &flags, usual_heads usual, int64_t batch);

    const struct model *model() const {
        return flags_.is_given[FLAG_MODEL] ? &model_ : nullptr;
    }
    const recording *calls() const {
        return calls_.get();
    }
    bool is_workload() const {
        return model() || calls();
    }

    /* Recorded calls count as one layer, of their costliest shape at that length. */
    std::vector<Layers> prompt_layers(int64_t tokens) const;
    std::vector<Layers> step_layers(int64_t queries, int64_t keys) const;

    /* The costliest of those, if there are any. Recorded calls keep their own lengths. */
    std::optional<struct shape> prompt(int64_t tokens) const;
    std::optional<struct shape> step(int64_t queries, int64_t keys) const;

    /* The heads and types of a prompt, without lengths or rules. */
    struct shape bare_shape() const;

    int64_t most_tokens() const; /* zero if there is no limit */

    /* The workload's own mask of that kind, with the span of a window, chunk or pick. */
    std::optional<Mask> mask(MaskKind kind) const;

    /* Of the recorded time of inference. */
    double share_of_steps() const;

private:
    std::vector<Layers> layers(bool is_prompt, int64_t queries, int64_t keys) const;
    std::optional<struct shape> costliest(bool is_prompt, int64_t queries, int64_t keys) const;

    shape_flags flags_{};
    int64_t batch_ = 1;
    struct model model_ {};
    std::shared_ptr<recording> calls_;
};
