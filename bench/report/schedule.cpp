#include "bench/report/schedule.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "bench/report/measure.h"
#include "measure/command/text.h"

namespace {

/* Past this, more rounds no longer narrow an interval enough to be worth the wait. */
constexpr double MAX_SPARE_SECONDS = 5;

/* Time is spare only if the rest would fit even when this much slower than forecast. */
constexpr double FORECAST_MARGIN = 1.25;

/* An experiment that has begun may end this long after the budget, rather than be wasted. */
constexpr double GRACE_SECONDS = 1;

/* Predicts an experiment's least time from the probed peak, and corrects that by how the finished
 * ones turned out. */
class Forecast {
public:
    Forecast(const std::vector<Experiment> &experiments, lowtri_context *context) {
        for (const Experiment &experiment : experiments) {
            double seconds = 0.02 + lowtri_forecast_workload(&experiment.shape);
            for (const Contender &contender : experiment.contenders) {
                double &peak = peaks_[{contender.tiles.kernels, contender.threads}];
                const auto probe = [&] { return probe_peak(context, experiment.shape, contender); };
                if (!peak) peak = best_of(3, probe);
                const struct shape work = work_of(experiment, contender);
                /* The rounds, the check, and one call that sets the pace. */
                seconds += (MIN_ROUNDS + 2) * lowtri_forecast_call(&work, std::max(peak, 1e8)) +
                           lowtri_forecast_check(&work);
                /* Its own data, and its error. */
                if (contender.own_shape)
                    seconds += lowtri_forecast_drawing(&work) + lowtri_forecast_check(&work);
            }
            /* Three probes of bandwidth, of four reads each. */
            if (experiment.is_decode())
                seconds += 12 * lowtri_forecast_read(lowtri_workload_bytes(&experiment.shape));
            modelled_[&experiment] = seconds;
        }
    }

    double seconds(const Experiment &experiment) const {
        const Record &record = records_[experiment.is_decode()];
        return modelled_.at(&experiment) * record.actual / record.modelled;
    }

    void learn(const Experiment &experiment) {
        Record &record = records_[experiment.is_decode()];
        record.modelled += modelled_.at(&experiment);
        record.actual += experiment.least_seconds;
    }

private:
    /* Roughly: padding and sparse blocks count as full, and a prefix or a pick as causal. */
    static struct shape work_of(const Experiment &experiment, const Contender &contender) {
        struct shape shape = experiment.shape_of(contender);
        const MaskKind kind = experiment.mask.kind;
        if (contender.is_masked && !contender.tiles.computes_hidden) {
            shape.causal = experiment.mask.is_causal();
            if (kind == MaskKind::Window) shape.window = experiment.mask.span;
            if (kind == MaskKind::Chunked) shape.chunk = experiment.mask.span;
        }
        return shape;
    }

    struct Record {
        double modelled = 0.1, actual = 0.1;
    } records_[2];
    std::map<std::pair<const kernel_set *, int>, double> peaks_;
    std::map<const Experiment *, double> modelled_;
};

/* The causal finding and the user's workload are what the report is for. */
double importance(const Experiment &experiment, bool has_workload) {
    if (experiment.layers || experiment.tally) return 32;
    if (experiment.section == Section::Caches) return has_workload ? 64 : 8;
    if (experiment.section != Section::Masks) return 4;
    return experiment.mask.kind == MaskKind::Causal ? 8 : 1;
}

[[noreturn]] void refuse_budget(const Options &options, const std::vector<Experiment> &experiments,
                                const Forecast &forecast) {
    const auto is_quicker = [&](const Experiment &a, const Experiment &b) {
        return forecast.seconds(a) < forecast.seconds(b);
    };
    const Experiment &quickest =
        *std::min_element(experiments.begin(), experiments.end(), is_quicker);
    throw std::runtime_error(format(
        "nothing fits a budget of %g s: the quickest experiment, %s at %s, needs about %.0f s. "
        "Raise --budget, or choose a smaller shape",
        options.budget_seconds, quickest.mask.name().c_str(),
        plural(quickest.shape.keys, "key").c_str(), std::ceil(forecast.seconds(quickest))));
}

} // namespace

void run_within_budget(const Options &options, std::vector<Experiment> &experiments,
                       lowtri_context *context) {
    const double deadline = lowtri_now() + options.budget_seconds;
    Forecast forecast(experiments, context);
    std::vector<Experiment *> waiting;
    for (Experiment &experiment : experiments)
        if (experiment.left_out.empty()) waiting.push_back(&experiment);

    /* What is cheap and matters goes first, so the forecast has learnt before a mistake is dear,
     * and what does not fit is at the back. */
    const auto goes_before = [&](const Experiment *a, const Experiment *b) {
        const bool has_workload = options.subject.is_workload();
        return forecast.seconds(*a) / importance(*a, has_workload) <
               forecast.seconds(*b) / importance(*b, has_workload);
    };
    const double limit = options.may_leave_out ? deadline + GRACE_SECONDS : INFINITY;
    bool has_measured = false;
    while (!waiting.empty() && !lowtri_caught_signal()) {
        std::stable_sort(waiting.begin(), waiting.end(), goes_before);
        const double left = deadline - lowtri_now();
        double needed = 0;
        int fitting = 0;
        for (const Experiment *experiment : waiting) {
            if (options.may_leave_out && needed + forecast.seconds(*experiment) > left) continue;
            needed += forecast.seconds(*experiment);
            fitting++;
        }
        Experiment &next = *waiting.front();
        const double least = forecast.seconds(next);
        const double spare = std::clamp((left - FORECAST_MARGIN * needed) / std::max(fitting, 1),
                                        0.0, MAX_SPARE_SECONDS);
        if (!options.may_leave_out || least <= left + (has_measured ? 0 : GRACE_SECONDS)) {
            show_progress(
                experiments.size() - waiting.size() + 1, experiments.size(),
                name_of(next.section) + (", " + next.mask.name()) + " at " +
                    plural(next.shape.keys, "key"),
                std::max({least, needed, std::min(left, needed + MAX_SPARE_SECONDS * fitting)}));
            measure(next, context, {lowtri_now() + least + spare, limit}, options.max_rounds);
            forecast.learn(next);
        }
        has_measured |= next.rounds > 0;
        if (!next.rounds && !lowtri_caught_signal()) next.left_out = "did not fit the time budget";
        waiting.erase(waiting.begin());
    }
    lowtri_clear_status();
    if (!has_measured && !lowtri_caught_signal()) refuse_budget(options, experiments, forecast);
    for (Experiment &experiment : experiments)
        if (!experiment.rounds && experiment.left_out.empty()) experiment.left_out = "interrupted";
}
