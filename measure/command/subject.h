/* What a run of a tool is about: recorded calls, a model, or the shape that the flags give. */
#pragma once

#include <optional>
#include <vector>

#include "measure/command/library.h"

struct ShapeFlags {
    int64_t heads = 0, kv_heads = 0; /* each tool has its own defaults */
    int64_t width = 128, value_width = 128, batch = 1;
    bool has_extents = false; /* some heads or widths were given */
    std::string calls{}, model{};
    std::optional<lowtri_type> query_type{}, key_type{};
    std::optional<lowtri_precision> precision{};

    /* With the types and the precision that were given. Throws unless it is then valid. */
    struct shape retyped(struct shape shape) const;
};

/* Layers of one shape, with their rules and lengths. */
struct Layers {
    struct shape shape;
    int64_t count;
};

enum Stage { STEP, PROMPT };

struct shape without_rules(struct shape shape);

class Subject {
public:
    Subject() = default;
    explicit Subject(const ShapeFlags &flags);

    const ShapeFlags &flags() const {
        return flags_;
    }
    /* The model, or one layer of the flags' heads and widths. Recorded calls have no layers. */
    const struct model &stack() const {
        return model_;
    }
    const struct model *model() const {
        return flags_.model.empty() ? nullptr : &model_;
    }
    const recording *calls() const {
        return calls_.get();
    }
    bool is_workload() const {
        return model() || calls();
    }

    /* Of the recorded time of inference. Without a recording, prompts and steps weigh alike. */
    double share_of_steps() const {
        return calls_ ? calls_->step_seconds / calls_->inference_seconds : 0.5;
    }

    /* Recorded calls count as one layer, of their costliest shape at that length. */
    std::vector<Layers> layers(Stage stage, int64_t queries, int64_t keys) const;

    /* The costliest of those, if there are any. Recorded calls keep their own lengths. */
    std::optional<struct shape> costliest(Stage stage, int64_t queries, int64_t keys) const;

    /* The heads and types of a prompt, without lengths or rules. */
    struct shape bare_shape() const;

    /* `given`, else those of the costliest calls if this machine has that many CPUs, else zero. */
    int threads(int given) const;

    /* At most the longest that the model takes, or that was recorded. */
    int64_t clipped(int64_t length) const;

    /* How many of the costliest kinds of call it takes to make up that share of inference. */
    int calls_within(double share) const;

private:
    ShapeFlags flags_;
    struct model model_ {};
    std::shared_ptr<recording> calls_;
};
