/* The paired timer. In a round every contender takes one turn, in random order, and contenders are
 * compared round by round, so that drift which outlasts a round cancels.
 *
 * The caller keeps the loop, so it may stop, throw or probe between any two turns:
 *
 *     struct rounds rounds = lowtri_begin_rounds(series, count, budget);
 *     for (int next; (next = lowtri_next_turn(&rounds)) >= 0;) {
 *         lowtri_begin_turn(&turn, warm_seconds, seconds);
 *         while (lowtri_add_call(&turn, seconds_of_one_call(next))) continue;
 *         lowtri_end_turn(&rounds, lowtri_turn_median(&turn));
 *     }
 */
#ifndef LOWTRI_MEASURE_TIMING_ROUNDS_H
#define LOWTRI_MEASURE_TIMING_ROUNDS_H

#include <stdbool.h>

#include "measure/timing/statistics.h"

/* Seconds on the monotonic clock. */
double lowtri_now(void);

/* ---- One contender's turn -------------------------------------------------------------------- */

enum { MAX_TURN_CALLS = 512 };

struct turn {
    double warm_until, length, end;
    int count;
    double calls[MAX_TURN_CALLS]; /* the seconds of those that count */
};

/* Calls that start in the first `warm_seconds` only wake the threads and do not count, unless one
 * outlasts the whole turn: waking is nothing beside that. At least one call counts. */
void lowtri_begin_turn(struct turn *turn, double warm_seconds, double seconds);
/* Takes the time of the call that has just ended. True if the turn wants another. */
bool lowtri_add_call(struct turn *turn, double seconds);
double lowtri_turn_median(struct turn *turn);

/* ---- Rounds of turns ------------------------------------------------------------------------- */

/* One contender's result in each round. */
struct series {
    double seconds[MAX_ROUNDS];
};

struct timing_budget {
    double seconds;             /* past `min_rounds`, no round starts that would overrun this */
    int min_rounds, max_rounds; /* zero is MIN_ROUNDS and MAX_ROUNDS */
    uint64_t seed;
};

struct rounds {
    int finished; /* whole rounds so far, which is how much of each series is valid */

    struct series *series;
    int contender_count, waiting_count, current;
    struct timing_budget budget;
    double start;
};

/* `series` has one entry for each contender. Warm them up first, as checking them does. */
struct rounds lowtri_begin_rounds(struct series *series, int contender_count,
                                  struct timing_budget budget);
/* The index of the contender whose turn it is, or -1 once the budget is spent. */
int lowtri_next_turn(struct rounds *rounds);
/* True if that turn was the last of a round. */
bool lowtri_end_turn(struct rounds *rounds, double seconds);

#endif
