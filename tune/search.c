/* Coordinate descent. Picking the best of many noisy times flatters the pick, so nothing measured
 * in the descent counts as evidence: only the contest at the end does. */
#include "tune/search.h"

#include <math.h>

#include "dispatch/api/context.h"
#include "dispatch/error.h"
#include "measure/timing/forecast.h"
#include "tune/candidates.h"
#include "tune/stand_in.h"

enum { MAX_PASSES = 3, HEAT_ROUNDS = 3, FINALISTS = 2, FINAL_ROUNDS = 64, CONTEST_ROUNDS = 256 };
static const double LEAST_GAIN = 1.01; /* anything less is not worth a change */
static const double LEAST_OVERRULING_GAIN = 1.03;
static const double HOPELESS = 0.96;      /* a speedup in the heat that earns no final */
static const double CONTEST_SHARE = 0.35; /* of the search's time */
static const double STAND_IN_SECONDS = 0.01;

enum { TURNS_A_CANDIDATE = HEAT_ROUNDS + 2 }; /* with its share of a final, and of checks */
static const double LEAST_TURN_SECONDS = 0.002;

static bool is_stopped(const struct search *search) {
    return search->should_stop && search->should_stop();
}

/* The descent times less of a long shape. Every thread keeps several tasks of the largest tile. */
static struct shape stand_in_for(const struct search *search) {
    struct shape shape = search->shape;
    const int64_t least_rows =
        INT64_C(4) * MAX_QUERY_TILE * lowtri_context_threads(search->context);
    while (lowtri_forecast_call(&shape, search->peak_flops) > STAND_IN_SECONDS &&
           lowtri_halve_work(&shape, least_rows))
        continue;
    return shape;
}

static struct candidates candidates_along(const struct search *search, const struct tiling *current,
                                          enum axis axis) {
    if (search->has_host_threads && axis >= AXIS_THREADS) return (struct candidates){{*current}, 1};
    const struct problem problem = lowtri_shape_problem(&search->shape);
    return lowtri_candidates(search->context, &problem, current, axis);
}

/* How many one pass over all the axes would time. */
static int candidates_in_a_pass(const struct search *search, const struct tiling *current) {
    int total = 0;
    for (enum axis axis = 0; axis < AXIS_COUNT; axis++) {
        const int count = candidates_along(search, current, axis).count;
        total += count > 1 ? count : 0;
    }
    return total;
}

double lowtri_least_search_seconds(const struct search *search) {
    const struct shape stand_in = stand_in_for(search);
    const double peak = search->peak_flops;
    const double setup =
        lowtri_forecast_workload(&search->shape) + 2 * lowtri_forecast_check(&search->shape);
    const double descent = TURNS_A_CANDIDATE * candidates_in_a_pass(search, &search->start) *
                           fmax(lowtri_forecast_call(&stand_in, peak), LEAST_TURN_SECONDS);
    /* Two sides take the fewest rounds, after a check of each and one call that sets the pace. */
    const double contest =
        (2 * MIN_ROUNDS + 3) * fmax(lowtri_forecast_call(&search->shape, peak), LEAST_TURN_SECONDS);
    return setup + descent + contest;
}

/* ---- Races ----------------------------------------------------------------------------------- */

/* The first trial is the one to beat. */
struct race {
    struct trial trials[MAX_CANDIDATES];
    struct series series[MAX_CANDIDATES];
    struct interval speedups[MAX_CANDIDATES];
    int count, rounds;
};

static void swap_places(struct race *race, int a, int b) {
    const struct trial trial = race->trials[a];
    const struct interval speedup = race->speedups[a];
    race->trials[a] = race->trials[b];
    race->speedups[a] = race->speedups[b];
    race->trials[b] = trial;
    race->speedups[b] = speedup;
}

/* Leaves the challengers whose median speedup is above `cut`, best first. */
static void run_race(const struct search *search, struct race *race, struct timing_budget budget,
                     double cut) {
    race->rounds =
        lowtri_time_trials(race->trials, race->series, race->count, budget, search->should_stop);
    const int entered = race->rounds > 0 && !race->trials[0].has_failed ? race->count : 1;
    race->count = 1;
    for (int i = 1; i < entered; i++) {
        race->speedups[i] =
            lowtri_speedup(race->series[0].seconds, race->series[i].seconds, race->rounds);
        if (race->trials[i].has_failed || !(race->speedups[i].median > cut)) continue;
        int place = race->count++;
        swap_places(race, i, place);
        for (; place > 1 && race->speedups[place].median > race->speedups[place - 1].median;
             place--)
            swap_places(race, place, place - 1);
    }
}

static struct timing_budget budget_until(double deadline, int min_rounds, int max_rounds) {
    const double now = lowtri_now();
    return (struct timing_budget){.seconds = deadline - now,
                                  .min_rounds = min_rounds,
                                  .max_rounds = max_rounds,
                                  .seed = (uint64_t)(now * 1e6)};
}

/* ---- The descent ----------------------------------------------------------------------------- */

struct descent {
    const struct search *search;
    struct trial current;
    struct finding *finding;
};

/* Times all candidates briefly, then the best few for longer. True if one replaces the current. */
static bool step(struct descent *descent, const struct candidates *candidates, double least_gain,
                 double deadline) {
    const struct search *search = descent->search;
    struct race race = {.count = candidates->count};
    for (int i = 0; i < race.count; i++) {
        race.trials[i] = descent->current;
        race.trials[i].tiling = candidates->tilings[i];
    }
    const double halfway = (lowtri_now() + deadline) / 2;
    struct timing_budget budget = budget_until(halfway, HEAT_ROUNDS, MIN_ROUNDS);
    run_race(search, &race, budget, HOPELESS);

    int finalists = 0;
    for (int i = 1; i < race.count && finalists < FINALISTS && !is_stopped(search); i++) {
        if (lowtri_check_trial(&race.trials[i], NULL) == LOWTRI_OK)
            swap_places(&race, i, ++finalists);
        else
            descent->finding->wrong_candidates++;
    }
    if (finalists == 0) return false;
    race.count = 1 + finalists;
    budget = budget_until(deadline, HEAT_ROUNDS, FINAL_ROUNDS);
    run_race(search, &race, budget, least_gain);
    if (race.count > 1) descent->current = race.trials[1];
    return race.count > 1;
}

/* Goes round the axes until none has moved since its last turn. The first pass is always whole. */
static struct tiling descend(const struct search *search, struct workload *workload,
                             double deadline, struct finding *finding) {
    struct descent descent = {.search = search,
                              .current = {search->context, workload, search->start, false},
                              .finding = finding};
    (void)lowtri_time_trial(&descent.current); /* warms it up */
    for (int turn = 0, settled = 0; turn < MAX_PASSES * AXIS_COUNT && settled < AXIS_COUNT;
         turn++, settled++) {
        const double now = lowtri_now();
        if (is_stopped(search) || (turn >= AXIS_COUNT && now > deadline)) break;
        const enum axis axis = turn % AXIS_COUNT;
        const struct tiling *current = &descent.current.tiling;
        const struct candidates candidates = candidates_along(search, current, axis);
        if (candidates.count == 1) continue;
        /* A share of what remains, so that some is always left for the next pass. */
        const double share =
            (deadline - now) * candidates.count / (1.25 * candidates_in_a_pass(search, current));
        const double gain = overrules_planner(axis) ? LEAST_OVERRULING_GAIN : LEAST_GAIN;
        if (step(&descent, &candidates, gain, now + share)) settled = 0;
    }
    return descent.current.tiling;
}

/* ---- The contest ----------------------------------------------------------------------------- */

static void hold_contest(const struct search *search, const struct trial *baseline,
                         const struct tiling *pick, double deadline, struct finding *finding) {
    struct race race = {.trials = {*baseline, *baseline}, .count = 1};
    race.trials[1].tiling = *pick;
    if (!lowtri_is_same_tiling(pick, &search->baseline) && !is_stopped(search)) {
        if (lowtri_check_trial(&race.trials[1], NULL) == LOWTRI_OK)
            race.count = 2;
        else
            finding->wrong_candidates++;
    }
    /* With no challenger, all that is wanted is a time to print. */
    const int least = race.count > 1 ? MIN_ROUNDS : HEAT_ROUNDS;
    const struct timing_budget budget =
        budget_until(deadline, least, race.count > 1 ? CONTEST_ROUNDS : MIN_ROUNDS);
    run_race(search, &race, budget, LEAST_GAIN);
    finding->is_finished = race.rounds >= least && !race.trials[0].has_failed;
    if (!finding->is_finished) return;

    finding->baseline_seconds = lowtri_median_interval(race.series[0].seconds, race.rounds).median;
    finding->beats_baseline = race.count > 1 && race.speedups[1].low > LEAST_GAIN;
    if (finding->beats_baseline) {
        finding->tiling = *pick;
        finding->speedup = race.speedups[1];
    }
}

static lowtri_status search_workload(const struct search *search, struct workload *workload,
                                     double deadline, struct finding *finding,
                                     lowtri_error *error) {
    struct trial baseline = {search->context, workload, search->baseline, false};
    TRY(lowtri_check_trial(&baseline, error));
    if (is_stopped(search)) return LOWTRI_OK;
    finding->baseline_seconds = lowtri_time_trial(&baseline);
    const double contest_seconds =
        fmax(CONTEST_SHARE * search->seconds, (2 * MIN_ROUNDS + 1) * finding->baseline_seconds);

    const struct shape shape = stand_in_for(search);
    const bool is_whole = lowtri_shape_flops(&shape) == lowtri_shape_flops(&search->shape);
    struct workload stand_in = {0};
    if (!is_whole) TRY(lowtri_workload_create(search->context, &shape, 1, &stand_in, error));
    const struct tiling pick =
        descend(search, is_whole ? workload : &stand_in, deadline - contest_seconds, finding);
    lowtri_workload_destroy(&stand_in);

    hold_contest(search, &baseline, &pick, deadline, finding);
    return LOWTRI_OK;
}

lowtri_status lowtri_search(const struct search *search, struct finding *finding,
                            lowtri_error *error) {
    const double deadline = lowtri_now() + search->seconds;
    *finding = (struct finding){.tiling = search->baseline};
    struct workload workload;
    TRY(lowtri_workload_create(search->context, &search->shape, 1, &workload, error));
    const lowtri_status status = search_workload(search, &workload, deadline, finding, error);
    lowtri_workload_destroy(&workload);
    return status;
}
