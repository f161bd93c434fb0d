/* Whole calls, on the suite's steps of generation: decoding from each level, and planning. */
#include <algorithm>
#include <climits>
#include <deque>
#include <vector>

#include "bench/kernels/suite.h"

namespace {

/* Among this many, a workload has a single cache. */
constexpr int COUNTLESS_SHARERS = INT_MAX;

struct Decode {
    std::string name;
    const kernel_set *kernels;
    engine_id engine;
    shape step;
    const Level *level;
    variants picked;
};

/* Google Benchmark enters a benchmark several times, so the last one's data is kept. */
std::deque<Workload> &workloads_of(const Decode &decode) {
    static std::deque<Workload> workloads;
    static std::string owner;
    if (owner == decode.name) return workloads;
    owner = decode.name;
    workloads.clear();
    const bool rotates = decode.level == &levels().memory;
    for (int64_t bytes = 0; bytes < decode.level->bytes; bytes += ROTATION_BYTES)
        workloads.emplace_back(context_of(decode.kernels), decode.step,
                               rotates ? 1 : COUNTLESS_SHARERS);
    for (Workload &workload : workloads) workload.call.threads = decode.level->threads;
    return workloads;
}

/* All that a benchmark chooses for its call. No profile has a say. */
tiling tiling_of(const Decode &decode) {
    tiling chosen = default_tiling(context_of(decode.kernels), decode.step);
    chosen.kernels = decode.kernels;
    chosen.overrules_engine = true;
    chosen.engine = decode.engine;
    chosen.variants = decode.picked;
    return chosen;
}

void time_decode(benchmark::State &state, const Decode &decode) {
    lowtri_context *context = context_of(decode.kernels);
    std::deque<Workload> &workloads = workloads_of(decode);
    const tiling chosen = tiling_of(decode);
    size_t turn = 0;
    const auto step = [&] {
        must(lowtri_workload_run, &workloads[turn], context, &chosen);
        if (++turn == workloads.size()) turn = 0;
    };
    step(); /* starts the threads, and fills the level */
    stopwatch watch{state, *decode.level};
    while (keep_running(&watch)) step();
    set_counters(watch, {lowtri_shape_flops(&decode.step), lowtri_shape_cache_bytes(&decode.step)},
                 decode.kernels, decode.engine);
}

/* In a CPU cache, a step has the keys that fit. L1 has room for only two KV heads. */
shape fitted_to(const Level &level, shape step) {
    if (&level == &levels().memory) return step;
    if (&level == &levels().l1 && step.kv_heads > 2) {
        step.heads = step.heads / step.kv_heads * 2;
        step.kv_heads = 2;
    }
    step.keys = std::max(level.bytes / (token_bytes(&step) * step.kv_heads), step.queries);
    return step;
}

/* As llama.cpp calls it. */
shape token_major(shape step) {
    step.query_layout = step.cache_layout = LOWTRI_TOKEN_MAJOR;
    step.has_dense_mask = true;
    step.mask_type = LOWTRI_F16;
    return step;
}

/* The CPU's defaults, and then each other value of each variant. */
void register_variants(const Decode &usual) {
    benchmark::RegisterBenchmark(usual.name.c_str(), time_decode, usual);
    const problem sequence = lowtri_shape_problem(&usual.step);
    if (!lowtri_fastest_algorithm(usual.kernels, &sequence)->streams_cache) return;
    for (int row = 0; row < VARIANT_COUNT; row++) {
        for (int pick = 0; pick < value_count(variant(row)); pick++) {
            if (pick == usual.picked.picks[row]) continue;
            Decode other = usual;
            other.picked.picks[row] = uint8_t(pick);
            other.name += variants_text(other.picked, usual.picked, "/", ":");
            benchmark::RegisterBenchmark(other.name.c_str(), time_decode, other);
        }
    }
}

/* In f32, and in each engine that the step's algorithm gains from. */
void register_engines(const kernel_set *kernels, shape step, const Level &level) {
    const unsigned features = lowtri_context_chooser(context_of(kernels))->features;
    for (int id = 0; id < ENGINE_COUNT; id++) {
        const auto engine = engine_id(id);
        step.precision = engine == ENGINE_F32 ? LOWTRI_PRECISION_F32 : LOWTRI_PRECISION_FAST;
        const problem sequence = lowtri_shape_problem(&step);
        if (engine != ENGINE_F32 &&
            lowtri_engine_offer(kernels, features, lowtri_fastest_algorithm(kernels, &sequence),
                                engine, &sequence) != OFFERED)
            continue;
        const std::string name = std::string("decode/") + kernels->name + "/" +
                                 lowtri_engine_names[engine] + "/" + format_of(step.key_type).name +
                                 "/" + step.name +
                                 (step.has_dense_mask ? "/token_major/" : "/head_major/") +
                                 level.name + "/keys:" + std::to_string(step.keys);
        register_variants({name, kernels, engine, step, &level, default_variants(features)});
    }
}

void register_decode(const kernel_set *kernels, shape step) {
    for (int type = 0; type < TYPE_COUNT; type++) {
        if (!(CACHE_TYPES >> type & 1)) continue;
        set_cache_type(&step, lowtri_type(type));
        for (const Level *level : {&levels().l1, &levels().l3, &levels().memory}) {
            if (!level->bytes) continue;
            register_engines(kernels, fitted_to(*level, step), *level);
            register_engines(kernels, token_major(fitted_to(*level, step)), *level);
        }
    }
}

/* What a host with its own threads pays before any of them can start. */
void time_plan(benchmark::State &state, const kernel_set *kernels, shape step) {
    step.keys = 256;
    const lowtri_context *context = context_of(kernels);
    const Workload workload(context, step, COUNTLESS_SHARERS);
    const int64_t workers = lowtri_context_threads(context);
    size_t bytes = 0;
    must(lowtri_plan_size, context, &workload.call, workers, &bytes);
    std::vector<char> memory(bytes);
    lowtri_plan *plan = nullptr;
    stopwatch watch{state, levels().l1};
    while (keep_running(&watch)) {
        must(lowtri_plan_size, context, &workload.call, workers, &bytes);
        must(lowtri_plan_init, context, &workload.call, workers, memory.data(), bytes, &plan);
    }
    set_counters(watch, {}, kernels, ENGINE_F32);
}

} // namespace

void register_calls(const kernel_set *kernels) {
    for (const shape &step : lowtri_suite) {
        if (!is_generation_step(step.queries)) continue;
        const std::string name = std::string("plan/") + kernels->name + "/" + step.name;
        benchmark::RegisterBenchmark(name.c_str(), time_plan, kernels, step);
        register_decode(kernels, step);
    }
}
