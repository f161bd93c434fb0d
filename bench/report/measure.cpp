#include "bench/report/measure.h"

#include <algorithm>
#include <map>

#include <benchmark/benchmark.h>

#include "bench/report/design.h"

volatile std::sig_atomic_t is_interrupted = 0;

double probe_peak(lowtri_context *context, const struct shape &shape, const Contender &contender) {
    const auto probe = [&](enum peak peak) {
        return lowtri_probe_peak(context, contender.threads, contender.tiles.kernels->name, peak,
                                 0.003);
    };
    return std::max(probe(PEAK_FMA),
                    lowtri_shape_problem(&shape).allows_bf16_dot ? probe(PEAK_BF16_DOT) : 0);
}

namespace {

constexpr int WANTED_ROUNDS = 60, MAX_CALLS_PER_ROUND = 16, MIN_PROBES = 3, WANTED_PROBES = 9;

/* A call this short is swayed by whether the pool was asleep, which a model's layers never let it
 * be. An untimed call goes before it. */
constexpr double SHORT_CALL_SECONDS = 1e-3;

double median(std::vector<double> values) {
    return lowtri_quantile(values.data(), static_cast<int64_t>(values.size()), 0.5);
}

struct Samples {
    double expected_seconds = 0;
    std::vector<double> calls, rounds, peak_flops;
};

/* Takes Google Benchmark's repetitions in place of its console. */
class Collector : public benchmark::BenchmarkReporter {
public:
    explicit Collector(std::vector<Samples> &samples) : samples_(samples) {}

    bool ReportContext(const Context &) override {
        return true;
    }

    void ReportRuns(const std::vector<Run> &runs) override {
        if (runs.empty() || runs.front().run_type != Run::RT_Iteration) return;
        Samples &samples = samples_[std::stoul(runs.front().run_name.function_name)];
        std::vector<double> round(runs.size());
        std::transform(runs.begin(), runs.end(), round.begin(),
                       [](const Run &run) { return run.real_accumulated_time; });
        samples.calls.insert(samples.calls.end(), round.begin(), round.end());
        samples.rounds.push_back(median(round));
    }

private:
    std::vector<Samples> &samples_;
};

void interleave_repetitions() {
    static char name[] = "lowtri-report", flag[] = "--benchmark_enable_random_interleaving=true";
    char *arguments[] = {name, flag};
    int count = 2;
    benchmark::Initialize(&count, arguments);
}

// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks): the registry owns what is registered.
class Trial {
public:
    Trial(Experiment &experiment, lowtri_context *context)
        : experiment_(experiment), context_(context), workload_(context, experiment.shape),
          masked_(workload_.call, experiment.mask), samples_(experiment.contenders.size()) {}

    /* Also warms every contender up, and learns roughly how long it takes. */
    void check() {
        for (size_t i = 0; i < samples_.size() && !is_interrupted; i++) {
            Contender &contender = experiment_.contenders[i];
            const lowtri_attention call = call_of(contender);
            lowtri_error error{};
            if (lowtri_check_call(context_, &call, &contender.tiles, &error) != LOWTRI_OK)
                throw std::runtime_error(experiment_.mask.name() + ", " + contender.name + ", " +
                                         std::to_string(call.keys) + " keys: " + error.message);
            contender.counts.size = sizeof contender.counts;
            must(lowtri_visit_tiles, context_, &call, &contender.tiles, nullptr, nullptr,
                 &contender.counts);
            samples_[i].expected_seconds = time_call(contender);
        }
    }

    /* A round is a few repetitions of each contender, all shuffled together. */
    void run(double start, double deadline, int max_rounds) {
        probe();
        const double first_round = lowtri_now(), spacing = (deadline - first_round) / WANTED_PROBES;
        const int repetitions = register_contenders((deadline - first_round) / WANTED_ROUNDS);
        Collector collector(samples_);
        double last_probe = first_round, now = first_round;
        int rounds = 0;
        while (rounds < max_rounds && !is_interrupted) {
            benchmark::RunSpecifiedBenchmarks(&collector, "all");
            if (!failure_.empty()) throw std::runtime_error(failure_);
            rounds++;
            if (spacing > 0 && lowtri_now() - last_probe > std::max(spacing, 4 * probe_seconds_)) {
                probe();
                last_probe = lowtri_now();
            }
            now = lowtri_now();
            if (rounds >= MIN_ROUNDS && now + (now - first_round) / rounds > deadline) break;
        }
        if (rounds < MIN_ROUNDS) return;
        while (samples_.front().peak_flops.size() < MIN_PROBES) probe();
        experiment_.rounds = rounds;
        experiment_.least_seconds =
            first_round - start + MIN_ROUNDS * (now - first_round) / rounds / repetitions;
        for (size_t i = 0; i < samples_.size(); i++) summarise(i);
    }

private:
    lowtri_attention call_of(const Contender &contender) const {
        lowtri_attention call = contender.is_masked ? masked_.call : workload_.call;
        if (contender.tiles.computes_hidden) call = masked_.dense_call();
        call.threads = contender.threads;
        return call;
    }

    double time_call(const Contender &contender) {
        lowtri_attention call = call_of(contender);
        lowtri_workload_rotate(&workload_, &call);
        lowtri_error error;
        const steering forced{&contender.tiles, nullptr};
        const double start = lowtri_now();
        const lowtri_status status = lowtri_attend_steered(context_, &call, &forced, &error);
        const double seconds = lowtri_now() - start;
        if (status != LOWTRI_OK) failure_ = error.message;
        return seconds;
    }

    /* Returns how many repetitions of each fill a round of that length. */
    int register_contenders(double round_seconds) {
        double one_each = 0;
        for (const Samples &samples : samples_)
            one_each +=
                samples.expected_seconds +
                (samples.expected_seconds < SHORT_CALL_SECONDS ? samples.expected_seconds : 0);
        const auto repetitions =
            static_cast<int>(std::clamp<double>(round_seconds / one_each, 1, MAX_CALLS_PER_ROUND));
        benchmark::ClearRegisteredBenchmarks();
        for (size_t i = 0; i < samples_.size(); i++) {
            const auto one_call = [this, i](benchmark::State &state) {
                const Contender &contender = experiment_.contenders[i];
                while (state.KeepRunning()) {
                    if (samples_[i].expected_seconds < SHORT_CALL_SECONDS) time_call(contender);
                    state.SetIterationTime(time_call(contender));
                }
            };
            benchmark::RegisterBenchmark(std::to_string(i).c_str(), one_call)
                ->UseManualTime()
                ->Iterations(1)
                ->Repetitions(repetitions);
        }
        return repetitions;
    }

    void probe() {
        const double start = lowtri_now();
        std::map<std::pair<const kernel_set *, int>, double> peaks;
        int threads = 1;
        for (size_t i = 0; i < samples_.size(); i++) {
            const Contender &contender = experiment_.contenders[i];
            double &peak = peaks[{contender.tiles.kernels, contender.threads}];
            if (!peak) peak = probe_peak(context_, experiment_.shape, contender);
            samples_[i].peak_flops.push_back(peak);
            threads = std::max(threads, contender.threads);
        }
        if (experiment_.is_decode()) {
            const span caches{workload_.caches, workload_.cache_count * workload_.cache_bytes};
            peak_bytes_.push_back(lowtri_probe_read(context_, threads, &caches, 1));
            workload_.next_cache = 0; /* the one that the probe read longest ago */
        }
        probe_seconds_ = lowtri_now() - start;
    }

    Speedup speedup(size_t baseline, size_t candidate) const {
        return {lowtri_speedup(samples_[baseline].rounds.data(), samples_[candidate].rounds.data(),
                               experiment_.rounds)};
    }

    void summarise(size_t i) {
        Contender &contender = experiment_.contenders[i];
        Samples samples =
            samples_[i]; /* a copy, since quantiles sort and rounds must stay paired */
        const struct shape &shape = experiment_.shape;
        contender.calls = static_cast<int64_t>(samples.calls.size());
        contender.median_seconds = lowtri_quantile(samples.calls.data(), contender.calls, 0.5);
        contender.p95_seconds = lowtri_quantile(samples.calls.data(), contender.calls, 0.95);
        contender.round_seconds = lowtri_median_interval(samples.rounds.data(), experiment_.rounds);
        contender.flops = 2.0 * (shape.width + shape.value_width) * contender.counts.allowed_pairs;
        contender.bytes = lowtri_shape_cache_bytes(&shape);
        contender.peak_flops = median(samples.peak_flops);
        if (!peak_bytes_.empty()) contender.peak_bytes = median(peak_bytes_);
        if (i > 0) contender.speedup = speedup(0, i);
        if (experiment_.section == Section::Masks && i == SKIPPING)
            contender.speedup_over_dense = speedup(DENSE, SKIPPING);
    }

    Experiment &experiment_;
    lowtri_context *context_;
    Workload workload_;
    MaskedCall masked_;
    std::vector<Samples> samples_;
    std::vector<double> peak_bytes_;
    double probe_seconds_ = 0;
    std::string failure_;
};

} // namespace

void measure(Experiment &experiment, lowtri_context *context, double deadline, int max_rounds) {
    const double start = lowtri_now();
    interleave_repetitions();
    Trial trial(experiment, context);
    trial.check();
    trial.run(start, deadline, max_rounds);
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)
