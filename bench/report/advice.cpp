#include "bench/report/advice.h"

#include "bench/report/cache_choices.h"
#include "bench/report/text.h"

namespace {

/* An 8-bit cache stays under this, and a coarser one changes what a model says. */
constexpr double SAFE_ERROR = 0.015;
constexpr double WORTHWHILE = 1.05;

/* Of prompts and steps together, at one point of their intervals. */
double gain(const CacheRow &row, double step_share, double interval::*point) {
    const auto time = [=](const Contender *entry) {
        return entry && entry->speedup ? 1 / (*entry->speedup).*point : 1;
    };
    if (!row.prompt || !row.step) return 1 / time(&row.either());
    return 1 / (step_share * time(row.step) + (1 - step_share) * time(row.prompt));
}

/* Of those that beat `pace` beyond the noise, within that error: the most exact that is about as
 * fast as any. */
const CacheRow *choose(const std::vector<CacheRow> &rows, double step_share, double pace,
                       double most_error) {
    const auto speed = [=](const CacheRow &row) {
        const bool wins =
            row.error() <= most_error && gain(row, step_share, &interval::low) >= WORTHWHILE * pace;
        return wins ? gain(row, step_share, &interval::median) : 0;
    };
    double fastest = 0;
    for (const CacheRow &row : rows) fastest = std::max(fastest, speed(row));
    const CacheRow *best = nullptr;
    double least_error = INFINITY;
    for (const CacheRow &row : rows) {
        const double error = row.error();
        if (error >= least_error || WORTHWHILE * speed(row) <= fastest) continue;
        best = &row;
        least_error = error;
    }
    return best;
}

std::string choice_text(const CacheRow &row, const CacheRow &own) {
    const lowtri_precision precision = row.shape().precision;
    const char *name = lowtri_precision_name(precision);
    const std::string text =
        cache_type_text(row.shape()) + format(" K and V at %s precision", name);
    return precision || own.shape().precision ? text + format(" (LOWTRI_PRECISION=%s)", name)
                                              : text;
}

std::string effect_text(const CacheRow &row, const CacheRow &own) {
    std::string text;
    if (row.prompt)
        text += format("%.2f times as fast on prompts, ", row.prompt->speedup.value().median);
    if (row.step)
        text +=
            format("%.2f times as fast on generated tokens, ", row.step->speedup.value().median);
    return text + format("with %.0f%% of the cache bytes and an error of %.2g%%",
                         100 * row.either().bytes / own.either().bytes, 100 * row.error());
}

} // namespace

std::vector<CacheRow> cache_rows(const Report &report) {
    std::vector<CacheRow> rows;
    for (const Experiment *experiment : report.measured(Section::Caches)) {
        rows.resize(experiment->contenders.size());
        for (size_t i = 0; i < rows.size(); i++)
            (experiment->is_decode() ? rows[i].step : rows[i].prompt) = &experiment->contenders[i];
    }
    return rows;
}

std::string recommend_cache(const std::vector<CacheRow> &rows, double step_share) {
    const CacheRow &own = rows.front();
    const double most_error = std::max(SAFE_ERROR, 1.1 * own.error());
    const CacheRow *best = choose(rows, step_share, 1, most_error);
    std::string text =
        best ? "Use " + choice_text(*best, own) + ": attention is " + effect_text(*best, own) + "."
             : "Keep " + choice_text(own, own) +
                   format(". Among the choices with an error under %.2g%%, any gain is within the "
                          "noise or under %.0f%%.",
                          100 * most_error, 100 * (WORTHWHILE - 1));
    const double pace = best ? gain(*best, step_share, &interval::median) : 1;
    if (const CacheRow *coarse = choose(rows, step_share, pace, INFINITY); coarse && coarse != best)
        text += " With " + choice_text(*coarse, own) + " it is " + effect_text(*coarse, own) +
                ": check the model's answers before you choose that.";
    return text;
}

std::string recommendation(const Report &report) {
    const std::vector<CacheRow> rows = cache_rows(report);
    if (rows.empty()) return {};
    for (const Experiment &experiment : report.experiments)
        if (experiment.section == Section::Caches && !experiment.rounds)
            return "No cache is recommended, since only half of their table was measured. Raise "
                   "--budget.";
    const Subject &subject = report.options.subject;
    return recommend_cache(rows, subject.calls() ? subject.share_of_steps() : 0.5);
}
