/* What the measurements say a user should do. */
#pragma once

#include "bench/report/report.h"

/* One cache type and precision. A workload may have no prompts, or no steps. */
struct CacheRow {
    const Contender *prompt, *step;

    const Contender &either() const {
        return step ? *step : *prompt;
    }
    const struct shape &shape() const {
        return either().own_shape.value();
    }
    bool is_noisy() const {
        const auto wavers = [](const Contender *entry) {
            return entry && entry->speedup && entry->speedup->is_noisy();
        };
        return wavers(prompt) || wavers(step);
    }
    double error() const {
        return std::max(either().error, prompt ? prompt->error : 0);
    }
};

/* The workload's own choice comes first. */
std::vector<CacheRow> cache_rows(const Report &report);

/* Each has a few plain sentences, or none if it was not measured. No noisy row is recommended. */
struct CacheAdvice {
    std::string text;
    std::optional<lowtri_type> type{}; /* that is recommended for both K and V */
    std::string variable{};            /* and the setting of its precision, if it needs one */
};

struct ThreadAdvice {
    std::string text;
    int for_prompts = 0, for_steps = 0; /* zero is no advice */
};

CacheAdvice cache_advice(const Report &report);
ThreadAdvice thread_advice(const Report &report);
