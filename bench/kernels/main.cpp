/* lowtri-bench: the kernels of every usable tier, under Google Benchmark. That library exits with
 * zero whatever goes wrong, so failures are exceptions here, and end the run. */
#include <algorithm>
#include <cstdio>
#include <string_view>

#include "bench/kernels/suite.h"

namespace {

/* Google Benchmark answers a bad value by printing its help, as if it had been asked for. */
void read_flags(int argc, char **argv) {
    if (std::count(argv, argv + argc, std::string_view("--help")))
        benchmark::Initialize(&argc, argv);
    else
        benchmark::Initialize(&argc, argv, [] {
            throw std::runtime_error("a format, colour or time unit is unknown; try --help");
        });
    if (argc > 1) throw std::runtime_error(std::string("cannot use ") + argv[1] + "; try --help");
    /* Its own way to match everything takes quadratic time. */
    if (benchmark::GetBenchmarkFilter().empty()) benchmark::SetBenchmarkFilter("^");
}

void describe_machine() {
    const lowtri_info info = info_of(context_of(nullptr));
    benchmark::AddCustomContext("lowtri", info.version);
    benchmark::AddCustomContext("cpu", info.cpu);
    benchmark::AddCustomContext("memory_threads", std::to_string(levels().memory.threads));
}

} // namespace

int main(int argc, char **argv) try {
    read_flags(argc, argv);
    describe_machine();
    const kernel_set *usable[TIER_COUNT];
    const int count = lowtri_usable_kernels(usable);
    std::for_each(usable, usable + count, register_micros);
    std::for_each(usable, usable + count, register_calls);
    if (!benchmark::RunSpecifiedBenchmarks()) throw std::runtime_error("no benchmark was chosen");
    benchmark::Shutdown();
    return 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "lowtri-bench: %s\n", error.what());
    return 1;
}
