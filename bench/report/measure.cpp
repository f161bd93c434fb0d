#include "bench/report/measure.h"

#include <algorithm>
#include <map>
#include <tuple>

double probe_peak(lowtri_context *context, const struct shape &shape, const Contender &contender) {
    return lowtri_probe_best_peak(context, contender.threads, contender.tiles.kernels,
                                  lowtri_shape_problem(&shape).allows_bf16_dot, 0.003);
}

namespace {

constexpr int WANTED_ROUNDS = 60, MAX_CALLS_PER_TURN = 16, MIN_PROBES = 3, WANTED_PROBES = 9;
constexpr int ERROR_ROWS = 8;

/* A call this short is swayed by whether the pool was asleep, which a model's layers never let it
 * be. Its turns start with untimed calls. */
constexpr double SHORT_CALL_SECONDS = 1e-3, WAKING_SECONDS = 2e-4;

double median(std::vector<double> values) {
    return lowtri_quantile(values.data(), static_cast<int64_t>(values.size()), 0.5);
}

struct Samples {
    std::shared_ptr<Workload> workload;
    double expected_seconds = 0;
    std::vector<double> calls, peak_flops;
};

/* Contenders with shapes of their own get the same draws, each rounded to its own type. */
std::vector<Samples> prepare(const Experiment &experiment, lowtri_context *context) {
    std::vector<Samples> all(experiment.contenders.size());
    for (size_t i = 0; i < all.size(); i++) {
        if (const std::optional<struct shape> &own = experiment.contenders[i].own_shape)
            all[i].workload = std::make_shared<Workload>(context, *own, all.size());
        else
            all[i].workload =
                i ? all[0].workload : std::make_shared<Workload>(context, experiment.shape);
    }
    return all;
}

class Trial {
public:
    Trial(Experiment &experiment, lowtri_context *context, Deadlines deadlines)
        : experiment_(experiment), context_(context), deadlines_(deadlines),
          samples_(prepare(experiment, context)),
          masked_(samples_.front().workload->call, experiment.shape,
                  experiment.contenders.back().is_masked ? experiment.mask : Mask{}),
          series_(samples_.size()) {}

    /* Also warms every contender up, and learns roughly how long it takes. */
    void check() {
        for (size_t i = 0; i < samples_.size() && !must_stop(); i++) {
            Contender &contender = experiment_.contenders[i];
            const lowtri_attention call = call_of(i);
            const tiling *tiles = experiment_.forced_tiles(contender);
            lowtri_error error{};
            if (lowtri_check_call(context_, &call, tiles, &error) != LOWTRI_OK)
                throw std::runtime_error(experiment_.mask.name() + ", " + contender.name + ", " +
                                         std::to_string(call.keys) + " keys: " + error.message);
            if (contender.own_shape)
                contender.error = lowtri_sampled_error(&call, &unrounded(), ERROR_ROWS);
            contender.counts.size = sizeof contender.counts;
            must(lowtri_visit_tiles, context_, &call, tiles, nullptr, nullptr, &contender.counts);
            if (!must_stop()) samples_[i].expected_seconds = time_call(i);
        }
    }

    void run(double start, int max_rounds) {
        double round_seconds = 0;
        for (const Samples &samples : samples_) round_seconds += samples.expected_seconds;
        experiment_.least_seconds = lowtri_now() - start + MIN_ROUNDS * round_seconds;
        if (must_stop() || start + experiment_.least_seconds > deadlines_.limit) return;

        probe();
        experiment_.least_seconds += MIN_PROBES * probe_seconds_;
        const int finished = time_rounds(max_rounds);
        if (finished < MIN_ROUNDS) return;
        while (samples_.front().peak_flops.size() < MIN_PROBES && !must_stop()) probe();
        experiment_.rounds = finished;
        for (size_t i = 0; i < samples_.size(); i++) summarise(i);
    }

private:
    bool must_stop() const {
        return lowtri_caught_signal() || lowtri_now() > deadlines_.limit;
    }

    /* The limits are probed between rounds, for at most a fifth of the time. */
    int time_rounds(int max_rounds) {
        const int count = static_cast<int>(samples_.size());
        double last_probe = lowtri_now();
        const double seconds = deadlines_.aim - last_probe;
        rounds timer = lowtri_begin_rounds(series_.data(), count, {seconds, 0, max_rounds, 0});
        for (int next; !must_stop() && (next = lowtri_next_turn(&timer)) >= 0;) {
            if (!lowtri_end_turn(&timer, take_turn(next, seconds / WANTED_ROUNDS / count)))
                continue;
            if (lowtri_now() - last_probe < std::max(seconds / WANTED_PROBES, 4 * probe_seconds_))
                continue;
            probe();
            last_probe = lowtri_now();
        }
        return timer.finished;
    }

    double take_turn(int index, double seconds) {
        Samples &samples = samples_[index];
        /* Where contenders share out the rotation, a turn must not come back to a warm cache. */
        const bool has_few_caches =
            experiment_.contenders[index].own_shape && experiment_.is_decode();
        const int64_t cold_calls = has_few_caches ? samples.workload->cache_count / 2 : INT64_MAX;
        const bool is_short = samples.expected_seconds < SHORT_CALL_SECONDS && cold_calls > 1;
        turn timed{};
        lowtri_begin_turn(&timed, is_short ? WAKING_SECONDS : 0, std::max(seconds, 0.0));
        while (lowtri_add_call(&timed, time_call(index)) &&
               timed.count < std::min<int64_t>(MAX_CALLS_PER_TURN, cold_calls))
            continue;
        samples.calls.insert(samples.calls.end(), timed.calls, timed.calls + timed.count);
        return lowtri_turn_median(&timed);
    }

    /* f32 fits every width, so it is always among the choices of cache. */
    const lowtri_attention &unrounded() const {
        const auto is_f32 = [](const Samples &samples) {
            const lowtri_attention &call = samples.workload->call;
            return call.k.type == LOWTRI_F32 && call.v.type == LOWTRI_F32;
        };
        return std::find_if(samples_.begin(), samples_.end(), is_f32)->workload->call;
    }

    lowtri_attention call_of(size_t index) const {
        const Contender &contender = experiment_.contenders[index];
        lowtri_attention call = contender.is_masked ? masked_.call : samples_[index].workload->call;
        if (contender.tiles.computes_hidden) call = masked_.dense_call();
        if (experiment_.section == Section::Sharing && !contender.is_masked)
            call = masked_.private_call();
        call.threads = contender.threads;
        return call;
    }

    double time_call(size_t index) {
        lowtri_attention call = call_of(index);
        Workload &workload = *samples_[index].workload;
        if (call.pages.table && !workload.next_cache) masked_.move_prefix();
        lowtri_workload_rotate(&workload, &call);
        const steering forced{experiment_.forced_tiles(experiment_.contenders[index]), nullptr};
        const double start = lowtri_now();
        must(lowtri_attend_steered, context_, &call, &forced);
        return lowtri_now() - start;
    }

    void probe() {
        const double start = lowtri_now();
        std::map<std::tuple<const kernel_set *, int, bool>, double> peaks;
        int threads = 1;
        for (size_t i = 0; i < samples_.size(); i++) {
            const Contender &contender = experiment_.contenders[i];
            const struct shape &shape = experiment_.shape_of(contender);
            double &peak = peaks[{contender.tiles.kernels, contender.threads,
                                  lowtri_shape_problem(&shape).allows_bf16_dot}];
            if (!peak) peak = probe_peak(context_, shape, contender);
            samples_[i].peak_flops.push_back(peak);
            threads = std::max(threads, contender.threads);
        }
        if (experiment_.is_decode()) probe_bandwidth(threads);
        probe_seconds_ = lowtri_now() - start;
    }

    void probe_bandwidth(int threads) {
        std::vector<span> spans;
        for (const Samples &samples : samples_) {
            Workload &workload = *samples.workload;
            if (spans.empty() || spans.back().data != workload.caches)
                spans.push_back({workload.caches, workload.cache_count * workload.cache_bytes});
            workload.next_cache = 0; /* the one that the probe reads first */
        }
        peak_bytes_.push_back(
            lowtri_probe_read(context_, threads, spans.data(), static_cast<int64_t>(spans.size())));
    }

    Speedup speedup(size_t baseline, size_t candidate) const {
        return {lowtri_speedup(series_[baseline].seconds, series_[candidate].seconds,
                               experiment_.rounds)};
    }

    void summarise(size_t i) {
        Contender &contender = experiment_.contenders[i];
        Samples &samples = samples_[i];
        const struct shape &shape = experiment_.shape_of(contender);
        contender.calls = static_cast<int64_t>(samples.calls.size());
        contender.median_seconds = lowtri_quantile(samples.calls.data(), contender.calls, 0.5);
        contender.p95_seconds = lowtri_quantile(samples.calls.data(), contender.calls, 0.95);
        contender.round_seconds = lowtri_median_interval(series_[i].seconds, experiment_.rounds);
        contender.flops = 2.0 * (shape.width + shape.value_width) * contender.counts.allowed_pairs;
        contender.bytes = lowtri_shape_cache_bytes(&shape);
        if (experiment_.section == Section::Sharing && contender.is_masked)
            contender.bytes *= distinct_share(experiment_.mask, shape.keys);
        contender.peak_flops = median(samples.peak_flops);
        if (!peak_bytes_.empty()) contender.peak_bytes = median(peak_bytes_);
        if (i > 0) contender.speedup = speedup(0, i);
        if (experiment_.section == Section::Masks && i == SKIPPING)
            contender.speedup_over_dense = speedup(DENSE, SKIPPING);
    }

    Experiment &experiment_;
    lowtri_context *context_;
    Deadlines deadlines_;
    std::vector<Samples> samples_;
    MaskedCall masked_;
    std::vector<series> series_;
    std::vector<double> peak_bytes_;
    double probe_seconds_ = 0;
};

} // namespace

void measure(Experiment &experiment, lowtri_context *context, Deadlines deadlines, int max_rounds) {
    const double start = lowtri_now();
    Trial trial(experiment, context, deadlines);
    trial.check();
    trial.run(start, max_rounds);
}
