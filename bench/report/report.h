/* Everything that a run found. */
#pragma once

#include "bench/report/experiment.h"
#include "bench/report/options.h"

/* Latency grows as the length to this power, over the longest three lengths measured. */
struct Growth {
    std::string series; /* "full", or a mask's name */
    int64_t from_tokens, to_tokens;
    double exponent, pair_exponent;
    bool is_noisy; /* at one of those */
};

/* Attention over all of a model's layers. */
struct ModelTotal {
    int64_t tokens;
    double seconds;
    bool is_noisy; /* in some layer */

    std::string milliseconds() const;
};

struct Picture {
    Mask mask;
    int64_t tokens, group;
    lowtri_counts counts;
    std::vector<computed_tile> tiles; /* of the first sequence and KV head */
};

/* The heads, widths and types. */
std::string shape_text(const struct shape &shape);

struct Report {
    const Options &options;
    lowtri_context *context;
    lowtri_info info;
    std::string date;
    std::vector<Experiment> experiments;

    std::vector<const Experiment *> measured(Section section) const;
    std::vector<const Experiment *> measured(const Mask &mask) const; /* of Section::Masks */
    std::string model_name() const;                                   /* empty without a model */
    std::string finding() const;            /* of the workload, or else of the first mask */
    std::string setting() const;            /* the machine and the shape, in a line */
    const Experiment *leading_mask() const; /* the first, at its longest length; or NULL */
    std::string mask_finding() const;
    std::vector<std::string> notes() const;
    std::vector<Growth> growth() const;
    std::vector<ModelTotal> model_totals(Section section) const; /* Prompt or Decode */
    std::vector<Picture> pictures() const;
};
