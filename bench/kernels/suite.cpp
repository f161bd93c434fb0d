#include "bench/kernels/suite.h"

#include <algorithm>
#include <ctime>
#include <map>
#include <tuple>
#include <vector>

lowtri_context *context_of(const kernel_set *kernels) {
    static std::map<const kernel_set *, Context> contexts;
    if (!contexts.count(kernels))
        contexts.emplace(kernels, make_context(kernels ? kernels->name : "", "", 0));
    return contexts.at(kernels).get();
}

/* The caches are read by one thread, since many would hold a share of L3 in their L2s. */
const Levels &levels() {
    static const topology &machine = *lowtri_context_topology(context_of(nullptr));
    static const Levels all{
        {"L1", machine.l1_bytes / 2, 1},
        {"L3", machine.l3_bytes / 4, 1},
        {"memory", std::max(ROTATION_BYTES, 4 * machine.l3_bytes * machine.usable.domain_count),
         lowtri_context_threads(context_of(nullptr))},
    };
    return all;
}

namespace {

/* One thread is timed by its own clock, which stops while other programs have its core. */
double now(const Level &level) {
    if (level.threads > 1) return lowtri_now();
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return double(time.tv_sec) + 1e-9 * double(time.tv_nsec);
}

double peak_flops(const kernel_set *kernels, bool in_bf16, int threads) {
    static std::map<std::tuple<const kernel_set *, bool, int>, double> probed;
    const auto probe = [&] {
        return lowtri_probe_best_peak(context_of(kernels), threads, kernels, in_bf16, 0.001);
    };
    double &peak = probed[{kernels, in_bf16, threads}];
    if (peak == 0) peak = best_of(15, probe);
    return peak;
}

/* A small level is read many times over, so that the clock can tell. */
double probe_bandwidth(const Level &level) {
    const int64_t bytes = std::max<int64_t>(level.bytes, 16 << 10), least_read = 32 << 20;
    const std::vector<char> data(bytes, 1);
    const std::vector<span> spans(1 + least_read / bytes, {data.data(), bytes});
    return best_of(3, [&] {
        return lowtri_probe_read(context_of(nullptr), level.threads, spans.data(),
                                 int64_t(spans.size()));
    });
}

double bandwidth(const Level &level) {
    static std::map<const Level *, double> probed;
    double &rate = probed[&level];
    if (rate == 0) rate = probe_bandwidth(level);
    return rate;
}

} // namespace

bool keep_running(stopwatch *stopwatch) {
    if (!stopwatch->state.KeepRunning()) {
        stopwatch->seconds = now(stopwatch->level) - stopwatch->start;
        return false;
    }
    if (stopwatch->start == 0) stopwatch->start = now(stopwatch->level);
    return true;
}

/* Every benchmark has all three, or the CSV reporter would abort. */
void set_counters(const stopwatch &watch, work each, const kernel_set *kernels, engine_id engine) {
    const double rate = double(watch.state.iterations()) / watch.seconds;
    const double flops = each.flops * rate, bytes = each.bytes * rate;
    watch.state.counters["FLOP/s"] = flops;
    watch.state.counters["bytes/s"] = bytes;
    watch.state.counters["of_limit"] =
        std::max(flops / peak_flops(kernels, engine == ENGINE_BF16, watch.level.threads),
                 bytes / bandwidth(watch.level));
}
