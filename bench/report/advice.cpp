#include "bench/report/advice.h"

#include <algorithm>

#include "bench/report/cache_choices.h"
#include "measure/command/text.h"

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
        const bool wins = !row.is_noisy() && row.error() <= most_error &&
                          gain(row, step_share, &interval::low) >= WORTHWHILE * pace;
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

std::string variable_for(const CacheRow &row, const CacheRow &own) {
    const lowtri_precision precision = row.shape().precision;
    if (!precision && !own.shape().precision) return {};
    return format("LOWTRI_PRECISION=%s", lowtri_precision_names[precision]);
}

std::string choice_text(const CacheRow &row, const CacheRow &own) {
    const std::string variable = variable_for(row, own);
    return cache_type_text(row.shape()) + " K and V at " +
           lowtri_precision_names[row.shape().precision] + " precision" +
           (variable.empty() ? "" : " (" + variable + ")");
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

/* Steps take `step_share` of the time. */
CacheAdvice recommend_cache(const std::vector<CacheRow> &rows, double step_share) {
    const CacheRow &own = rows.front();
    const double most_error = std::max(SAFE_ERROR, 1.1 * own.error());
    const auto might_win = [&](const CacheRow &row) {
        return row.is_noisy() && row.error() <= most_error &&
               gain(row, step_share, &interval::high) >= WORTHWHILE;
    };
    const bool has_doubt = std::any_of(rows.begin(), rows.end(), might_win);
    const CacheRow *best = choose(rows, step_share, 1, most_error);
    if (!best && has_doubt) return {"No cache is recommended, since the machine was too noisy."};

    CacheAdvice advice{"Keep " + choice_text(own, own) +
                       format(". Among the choices with an error under %.2g%%, any gain is within "
                              "the noise or under %.0f%%.",
                              100 * most_error, 100 * (WORTHWHILE - 1))};
    if (best)
        advice.text =
            "Use " + choice_text(*best, own) + ": attention is " + effect_text(*best, own) + ".";
    const CacheRow &choice = best ? *best : own;
    if (!choice.shape().has_value_type) advice.type = choice.shape().key_type;
    advice.variable = variable_for(choice, own);
    const double pace = best ? gain(*best, step_share, &interval::median) : 1;
    if (const CacheRow *coarse = choose(rows, step_share, pace, INFINITY); coarse && coarse != best)
        advice.text += " With " + choice_text(*coarse, own) + " it is " +
                       effect_text(*coarse, own) +
                       ": check the model's answers before you choose that.";
    if (has_doubt) advice.text += " Some other choices were too noisy to judge.";
    return advice;
}

/* The fewest that are about as fast as any. Zero if a noisy row might be the fastest. */
int enough_threads(const std::vector<Contender> &entries) {
    const auto speed = [](const Contender &entry) {
        return entry.speedup.value_or(Speedup{{1, 1, 1}});
    };
    Speedup fastest{};
    for (const Contender &entry : entries)
        if (speed(entry).median > fastest.median) fastest = speed(entry);
    int threads = 0;
    for (const Contender &entry : entries) {
        const Speedup own = speed(entry);
        if (own.is_noisy() && own.high >= fastest.low) return 0;
        if (!threads && !own.is_noisy() && WORTHWHILE * own.median >= fastest.median)
            threads = entry.threads;
    }
    return threads;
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

CacheAdvice cache_advice(const Report &report) {
    const std::vector<CacheRow> rows = cache_rows(report);
    if (rows.empty()) return {};
    for (const Experiment &experiment : report.experiments)
        if (experiment.section == Section::Caches && !experiment.rounds)
            return {"No cache is recommended, since only half of their table was measured. Raise "
                    "--budget."};
    return recommend_cache(rows, report.options.subject.share_of_steps());
}

ThreadAdvice thread_advice(const Report &report) {
    ThreadAdvice advice;
    for (const Experiment *experiment : report.measured(Section::Threads)) {
        if (experiment->contenders.size() == 1) continue;
        const int threads = enough_threads(experiment->contenders);
        (experiment->is_decode() ? advice.for_steps : advice.for_prompts) = threads;
        advice.text += format("%sFor %s, %s.", advice.text.empty() ? "" : " ",
                              experiment->is_decode() ? "generated tokens" : "prompts",
                              threads ? ("use " + plural(threads, "thread")).c_str()
                                      : "the machine was too noisy to choose");
    }
    return advice;
}
