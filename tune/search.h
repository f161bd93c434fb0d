/* Tuning one shape: a search, then a fresh contest between its pick and the baseline. */
#ifndef LOWTRI_TUNE_SEARCH_H
#define LOWTRI_TUNE_SEARCH_H

#include "tune/trial.h"

struct search {
    lowtri_context *context;
    struct shape shape;
    struct tiling baseline; /* the one to beat */
    struct tiling start;
    double peak_flops;         /* of the context's threads, for guessing how long a call takes */
    double seconds;            /* an aim: the fewest rounds that prove anything may overrun it */
    bool (*should_stop)(void); /* optional, asked between calls; once true, it stays true */
    bool has_host_threads;     /* so no thread limit or placement would apply */
};

struct finding {
    bool is_finished;
    bool beats_baseline;
    struct tiling tiling; /* the baseline, unless it was beaten */
    double baseline_seconds;
    struct interval speedup; /* when it was beaten */
    int wrong_candidates;    /* fast, but dropped for their output */
};

/* A guess at the least time that a search needs. */
double lowtri_least_search_seconds(const struct search *search);

/* Fails when memory is short, or when the baseline itself gives wrong output. */
lowtri_status lowtri_search(const struct search *search, struct finding *finding,
                            lowtri_error *error);

#endif
