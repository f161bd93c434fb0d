/* How good the tuner's choices are. */
#include <map>

#include "bench/tuning/rows.h"

namespace {

/* The search that is checked has the time of a run on many shapes, or a third of a run on one. Only
 * the latter can tell variants apart, so only its exhaustive search tries them. */
constexpr double SHORT_SECONDS = 3, LONG_SECONDS = 20;

/* Every legal tile that differs. */
void add_tiles(trial each, const problem &asked, std::vector<trial> &all) {
    const int64_t rows = std::min<int64_t>(folded_rows(&asked), MAX_QUERY_TILE);
    tiling &tiles = each.tiling;
    for (tiles.key_tile = TILE_STEP; tiles.key_tile <= MAX_KEY_TILE; tiles.key_tile += TILE_STEP)
        for (tiles.query_tile = TILE_STEP; tiles.query_tile < rows + TILE_STEP;
             tiles.query_tile += TILE_STEP)
            all.push_back(each);
}

/* Every combination along the axes from `along` on, with prefill in each of its tiles. It tries
 * either the methods or the variants. */
void list_all(trial each, const problem &asked, int along, bool tries_variants,
              std::vector<trial> &all) {
    if (along == AXIS_THREADS)
        return algorithm_for(&each.tiling, &asked)->streams_cache ? all.push_back(each)
                                                                  : add_tiles(each, asked, all);
    if (along == AXIS_KEY_TILE || along == AXIS_QUERY_TILE || along == AXIS_JOB_HEADS ||
        (along >= AXIS_VARIANTS && !(tries_variants && each.tiling.prefetch)) ||
        (along < AXIS_KEY_PARTS && tries_variants))
        return list_all(each, asked, along + 1, tries_variants, all);
    const candidates offered = lowtri_candidates(each.context, &asked, &each.tiling, axis(along));
    for (int i = 0; i < offered.count; i++) {
        each.tiling = offered.tilings[i];
        list_all(each, asked, along + 1, tries_variants, all);
    }
}

/* Times them all, then the best quarter for longer, and so on. */
trial search_exhaustively(const trial &start, const problem &asked, bool tries_variants) {
    std::vector<trial> left;
    list_all(start, asked, AXIS_ALGORITHM, tries_variants, left);
    std::vector<series> times(left.size());
    for (timing_budget budget{2, 2, 0, 0}; left.size() > 1; budget.min_rounds++) {
        const int rounds =
            lowtri_time_trials(left.data(), times.data(), int(left.size()), budget, nullptr);
        std::multimap<double, trial> ranked;
        for (size_t i = 0; i < left.size(); i++)
            ranked.emplace(lowtri_median_interval(times[i].seconds, rounds).median, left[i]);
        left.resize((left.size() + 3) / 4);
        for (trial &place : left) place = ranked.extract(ranked.begin()).mapped();
    }
    std::printf("  best of %-4zu %s\n", times.size(), tiling_text(asked, left[0].tiling).c_str());
    return left[0];
}

tiling wrong_method(lowtri_context *context, algorithm_id wrong) {
    tiling bad{};
    bad.kernels = lowtri_context_kernels(context);
    bad.query_tile = TILE_STEP;
    bad.key_tile = MAX_KEY_TILE;
    bad.threads = lowtri_context_threads(context) > 1;
    bad.overrules_algorithm = bad.overrules_engine = true;
    bad.algorithm = wrong;
    bad.engine = ENGINE_F32;
    return bad;
}

/* The slowest value of each variant in turn. */
tiling worst_variants(lowtri_context *context, const shape &step) {
    const problem asked = lowtri_shape_problem(&step);
    Workload data(context, step);
    trial worst = default_trial(context, data);
    for (int along = AXIS_VARIANTS; along < AXIS_THREADS; along++) {
        const candidates offered = lowtri_candidates(context, &asked, &worst.tiling, axis(along));
        for (int i = 1; i < offered.count; i++) {
            const trial other{context, &data, offered.tilings[i], false};
            if (cost(other, worst, 0.2).median > 1) worst = other;
        }
    }
    worst.tiling.prefetch = false;
    return worst.tiling;
}

/* The tuner gets the bad tiling as its default too, so it has nothing better to fall back on. */
void compare_searches(lowtri_context *context, const shape &of, tiling bad, double seconds) {
    const problem asked = lowtri_shape_problem(&of);
    const search checked{context, of, bad, bad, fma_peak(context), seconds, nullptr, false};
    finding found{};
    must(lowtri_search, &checked, &found);
    std::printf("  %s\n  start        %s\n  tuner        %s\n", problem_text(asked).c_str(),
                tiling_text(asked, bad).c_str(), tiling_text(asked, found.tiling).c_str());

    Workload data(context, of);
    const trial best =
        search_exhaustively(default_trial(context, data), asked, seconds == LONG_SECONDS);
    bad.threads = 0;
    print_ratio("start, on all threads", cost({context, &data, bad, false}, best, 0.5));
    print_ratio("tuner", cost({context, &data, found.tiling, false}, best, 2));
}

} // namespace

void bench_search(lowtri_context *context) {
    /* Small enough to time hundreds of tilings, and in f16, whose conversion makes tiles matter. */
    shape prefill = lowtri_suite_row("8b-2k");
    prefill.heads = 8;
    prefill.kv_heads = 2;
    prefill.queries = prefill.keys = 768;
    prefill.key_type = LOWTRI_F16;
    prefill.precision = LOWTRI_PRECISION_FAST;
    compare_searches(context, prefill, wrong_method(context, ALGORITHM_DECODE), SHORT_SECONDS);
    shape decode = lowtri_suite_row("dec-qwen");
    decode.key_type = LOWTRI_Q8_0;
    decode.precision = LOWTRI_PRECISION_FAST;
    compare_searches(context, decode, wrong_method(context, ALGORITHM_PREFILL), SHORT_SECONDS);
    shape step = lowtri_suite_row("dec-8b");
    step.keys = 2048;
    step.key_type = LOWTRI_F16;
    compare_searches(context, step, worst_variants(context, step), LONG_SECONDS);
}

void bench_suite(lowtri_context *context) {
    if (const profile *own = lowtri_context_profile(context); own->status != PROFILE_LOADED)
        throw std::runtime_error(own->path + std::string(": ") + own->reason.message);
    for (const shape &target : one_of_each_class(context, shapes_of(Subject(), {}))) {
        const std::string label = problem_text(lowtri_shape_problem(&target));
        const tiling usual = default_tiling(context, target),
                     chosen = chosen_tiling(context, target);
        if (lowtri_is_same_tiling(&usual, &chosen)) {
            std::printf("  %-46s runs the default\n", label.c_str());
            continue;
        }
        Workload data(context, target);
        print_ratio(label, cost({context, &data, {}, false}, default_trial(context, data), 1));
    }
}
