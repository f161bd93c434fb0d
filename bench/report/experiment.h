/* An experiment is a few contenders, timed in turn on the same data. */
#pragma once

#include <cmath>
#include <optional>

#include "bench/report/masks.h"

enum class Section {
    Masks,
    Prompt,
    Decode,
    Isa,
    Threads,
    Tuning,
    SelfCheck,
    Calls,
    Caches,
    Sharing
};

inline const char *name_of(Section section) {
    static const char *const names[] = {"masks",  "model",      "decode", "isa",    "threads",
                                        "tuning", "self-check", "calls",  "caches", "sharing"};
    return names[static_cast<int>(section)];
}

/* Too wide to be worth quoting as one figure. */
inline bool is_wide(const interval &of) {
    return !(of.high <= 1.25 * of.low);
}

/* What goes before a figure that is noisy, or that rests on one. */
inline std::string noise_mark(bool is_noisy) {
    return is_noisy ? "~" : "";
}

struct Speedup : interval {
    bool is_noisy() const {
        return is_wide(*this);
    }
    const char *verdict() const {
        return low > 1      ? "faster"
               : high < 1   ? "slower"
               : is_noisy() ? "too noisy"
                            : "no difference";
    }
};

struct Contender {
    std::string name;
    tiling tiles{};
    int threads = 0;
    bool is_masked = false; /* by the experiment's mask, on top of the shape's own rules */
    std::optional<struct shape> own_shape; /* with another cache type or precision */

    /* Measured. Rates count visible pairs only, whatever else the contender computes. */
    lowtri_counts counts{};
    int64_t calls = 0;
    double median_seconds = 0, p95_seconds = 0;
    interval round_seconds{};
    double flops = 0, bytes = 0;
    double peak_flops = 0, peak_bytes = 0; /* a second; bandwidth is probed for decoding only */
    std::optional<Speedup> speedup;        /* over the first contender */
    std::optional<Speedup> speedup_over_dense;
    double error = NAN; /* with a shape of its own: against float64, before K and V were rounded */

    double share_of_limit() const {
        return std::max(flops / peak_flops, peak_bytes ? bytes / peak_bytes : 0) / median_seconds;
    }
    bool is_noisy() const {
        return is_wide(round_seconds);
    }
    bool beats_probe() const {
        return share_of_limit() > 1.05;
    }
};

/* The contenders of Section::Masks. */
enum { FULL, DENSE, SKIPPING };

struct Experiment {
    Section section = Section::Masks;
    struct shape shape {};
    Mask mask;
    int64_t layers = 0;                /* of the user's model that this stands for */
    int64_t tokens = 0;                /* of that model's prompt or context */
    const call_tally *tally = nullptr; /* the recorded calls that this stands for */
    std::vector<Contender> contenders;

    int rounds = 0;           /* zero when it was not measured */
    std::string left_out;     /* and then why */
    double least_seconds = 0; /* what it would have taken with the fewest rounds */

    const struct shape &shape_of(const Contender &contender) const {
        return contender.own_shape ? *contender.own_shape : shape;
    }
    /* Shared keys and a sequence's own are tiled apart, so one tiling cannot be forced on both. */
    const tiling *forced_tiles(const Contender &contender) const {
        return section == Section::Sharing ? nullptr : &contender.tiles;
    }
    bool is_decode() const {
        return is_generation_step(shape.queries);
    }
    double all_pairs() const {
        return static_cast<double>(shape.batch * shape.heads) * shape.queries * shape.keys;
    }
    double pair_ratio() const {
        return all_pairs() / contenders.back().counts.allowed_pairs;
    }
    double byte_ratio() const {
        return contenders.front().bytes / contenders.back().bytes;
    }
    double tile_ratio() const {
        return all_pairs() / contenders.back().counts.computed_pairs;
    }
};
