#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "measure/shapes/random.h"
#include "measure/timing/rounds.h"

static void quantiles_interpolate(void **state) {
    (void)state;
    double values[] = {40, 10, 30, 20};
    assert_true(lowtri_quantile(values, 4, 0.5) == 25);
    assert_true(lowtri_quantile(values, 4, 1) == 40);
    assert_true(lowtri_quantile(values, 1, 0.95) == 10);
}

/* The ranks are those of the sign test at 1%, two-sided. */
static void intervals_use_the_binomial_ranks(void **state) {
    (void)state;
    static const int ranks[][2] = {{8, 1}, {11, 1}, {12, 2}, {20, 4}, {100, 37}};
    double values[100];
    for (int i = 0; i < 100; i++) values[i] = i + 1;
    for (size_t i = 0; i < sizeof ranks / sizeof *ranks; i++) {
        const struct interval found = lowtri_median_interval(values, ranks[i][0]);
        assert_true(found.low == ranks[i][1] && found.high == ranks[i][0] + 1 - ranks[i][1]);
    }
    const struct interval too_few = lowtri_median_interval(values, MIN_ROUNDS - 1);
    assert_true(too_few.low == 0 && isinf(too_few.high));
}

/* A tenth of jitter, and one stall in ten. */
static double noise(uint64_t *seed) {
    return (1 + (double)random_below(seed, 1000) / 1e4) * (random_below(seed, 10) ? 1 : 5);
}

static void intervals_hold_the_truth_under_drift_and_stalls(void **state) {
    (void)state;
    enum { TRIALS = 1000, ROUNDS = 40 };
    uint64_t seed = 1;
    int held = 0, decided = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double baseline[ROUNDS], candidate[ROUNDS];
        for (int round = 0; round < ROUNDS; round++) {
            baseline[round] = 1.2 * (1 + round) * noise(&seed);
            candidate[round] = (1 + round) * noise(&seed);
        }
        const struct interval speedup = lowtri_speedup(baseline, candidate, ROUNDS);
        held += speedup.low <= 1.2 && 1.2 <= speedup.high;
        decided += speedup.low > 1;
    }
    assert_in_range(held, 985, TRIALS);
    assert_in_range(decided, 985, TRIALS);
}

static void contenders_take_turns_in_random_order(void **state) {
    (void)state;
    static struct series series[3];
    int places[3][3] = {{0}}, turns = 0;
    struct rounds rounds = lowtri_begin_rounds(
        series, 3, (struct timing_budget){.seconds = INFINITY, .max_rounds = 300});
    for (int next; (next = lowtri_next_turn(&rounds)) >= 0; turns++) {
        places[next][turns % 3]++;
        assert_int_equal(lowtri_end_turn(&rounds, 1000 * next + rounds.finished), turns % 3 == 2);
    }
    assert_int_equal(rounds.finished, 300);
    for (int i = 0; i < 3; i++) {
        for (int round = 0; round < 300; round++)
            assert_true(series[i].seconds[round] == 1000 * i + round);
        for (int place = 0; place < 3; place++) assert_in_range(places[i][place], 70, 130);
    }

    rounds = lowtri_begin_rounds(series, 3, (struct timing_budget){.seconds = -1});
    while (lowtri_next_turn(&rounds) >= 0) lowtri_end_turn(&rounds, 1);
    assert_int_equal(rounds.finished, MIN_ROUNDS);
}

static void a_turn_drops_its_warming_calls_unless_one_outlasts_it(void **state) {
    (void)state;
    struct turn turn;
    lowtri_begin_turn(&turn, 1000, 1000);
    assert_true(lowtri_add_call(&turn, 1) && turn.count == 0);
    lowtri_add_call(&turn, 2001);
    assert_true(turn.count == 1 && lowtri_turn_median(&turn) == 2001);

    lowtri_begin_turn(&turn, 0, 0);
    assert_true(!lowtri_add_call(&turn, 5) && lowtri_turn_median(&turn) == 5);
    lowtri_begin_turn(&turn, 0, INFINITY);
    while (lowtri_add_call(&turn, 1)) continue;
    assert_int_equal(turn.count, MAX_TURN_CALLS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quantiles_interpolate),
        cmocka_unit_test(intervals_use_the_binomial_ranks),
        cmocka_unit_test(intervals_hold_the_truth_under_drift_and_stalls),
        cmocka_unit_test(a_turn_drops_its_warming_calls_unless_one_outlasts_it),
        cmocka_unit_test(contenders_take_turns_in_random_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
