#include "measure/timing/rounds.h"

#include <math.h>

#include "dispatch/os/clock.h"
#include "measure/shapes/random.h"

double lowtri_now(void) {
    return 1e-9 * (double)lowtri_nanoseconds();
}

void lowtri_begin_turn(struct turn *turn, double warm_seconds, double seconds) {
    const double now = lowtri_now();
    turn->warm_until = warm_seconds > 0 ? now + warm_seconds : -INFINITY;
    turn->length = warm_seconds + seconds;
    turn->end = now + turn->length;
    turn->count = 0;
}

bool lowtri_add_call(struct turn *turn, double seconds) {
    const double now = lowtri_now();
    if (now - seconds >= turn->warm_until || seconds > turn->length)
        turn->calls[turn->count++] = seconds;
    return turn->count == 0 || (now < turn->end && turn->count < MAX_TURN_CALLS);
}

double lowtri_turn_median(struct turn *turn) {
    return lowtri_quantile(turn->calls, turn->count, 0.5);
}

struct rounds lowtri_begin_rounds(struct series *series, int contender_count,
                                  struct timing_budget budget) {
    if (!budget.min_rounds) budget.min_rounds = MIN_ROUNDS;
    if (!budget.max_rounds || budget.max_rounds > MAX_ROUNDS) budget.max_rounds = MAX_ROUNDS;
    return (struct rounds){.series = series,
                           .contender_count = contender_count,
                           .budget = budget,
                           .start = lowtri_now()};
}

static bool has_time_for_a_round(const struct rounds *rounds) {
    if (rounds->finished >= rounds->budget.max_rounds) return false;
    if (rounds->finished < rounds->budget.min_rounds) return true;
    const double round_seconds = (lowtri_now() - rounds->start) / rounds->finished;
    return round_seconds * (rounds->finished + 1) <= rounds->budget.seconds;
}

/* In the round under way, NaN marks the contenders that still wait for their turn. */
int lowtri_next_turn(struct rounds *rounds) {
    const int round = rounds->finished;
    if (rounds->waiting_count == 0) {
        if (rounds->contender_count == 0 || !has_time_for_a_round(rounds)) return -1;
        for (int i = 0; i < rounds->contender_count; i++) rounds->series[i].seconds[round] = NAN;
        rounds->waiting_count = rounds->contender_count;
    }
    int64_t to_pass = random_below(&rounds->budget.seed, rounds->waiting_count);
    int next = 0;
    while (!isnan(rounds->series[next].seconds[round]) || to_pass-- > 0) next++;
    return rounds->current = next;
}

bool lowtri_end_turn(struct rounds *rounds, double seconds) {
    rounds->series[rounds->current].seconds[rounds->finished] = seconds;
    if (--rounds->waiting_count > 0) return false;
    rounds->finished++;
    return true;
}
