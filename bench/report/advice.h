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
    double error() const {
        return std::max(either().error, prompt ? prompt->error : 0);
    }
};

/* The workload's own choice comes first. */
std::vector<CacheRow> cache_rows(const Report &report);

/* A few plain sentences. Empty unless the caches were measured. */
std::string recommendation(const Report &report);

/* The same from rows, where steps take `step_share` of the time. */
std::string recommend_cache(const std::vector<CacheRow> &rows, double step_share);
