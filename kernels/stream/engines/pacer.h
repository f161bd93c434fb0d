/* Prefetching in step with a product. A burst of prefetches fills the CPU's queue of misses and
 * stops the arithmetic, and a pause leaves memory idle. So each turn of an innermost loop fetches
 * its share of a list of spans, which is usually as many bytes as it reads. */
#ifndef LOWTRI_KERNELS_STREAM_ENGINES_PACER_H
#define LOWTRI_KERNELS_STREAM_ENGINES_PACER_H

#include "kernels/base/prefetch.h"

struct byte_span {
    intptr_t begin, end;
    int64_t bytes_before;         /* in the list */
    const struct byte_span *next; /* the last one is its own, and lies in memory that is at hand */
};

enum { PACE_BITS = 20 };

/* Where prefetching stands between two products. */
struct lookahead {
    const struct byte_span *span;
    intptr_t at;
    intptr_t apart; /* from there to a second stream, or zero */
    int64_t pace;   /* bytes of the first stream for 2^PACE_BITS multiply-adds */
    int64_t due;    /* the sum of multiply-adds times their pace */
    int level;      /* of the cache: 1, 2, or 0 to fetch nothing */
};

INLINE struct lookahead no_lookahead(void) {
    static const struct byte_span endless = {.end = INTPTR_MAX};
    return (struct lookahead){.span = &endless};
}

/* A copy that stays in registers during one loop nest. */
struct pacer {
    struct lookahead *home;
    const struct byte_span *span;
    intptr_t at, apart, share;
    int first_bytes, second_bytes; /* what a turn can fetch of each stream */
};

/* Each turn does `multiply_adds`, and has prefetch instructions for `bytes`, which is a constant.
 * In one stream, those of the second follow on from those of the first. */
INLINE struct pacer start_pacing(struct lookahead *ahead, int64_t multiply_adds, int64_t bytes) {
    const int lines = (int)max64(divide_up(bytes, CACHE_LINE), 2);
    const int second = lines / 2 * CACHE_LINE, first = lines * CACHE_LINE - second;
    return (struct pacer){
        .home = ahead,
        .span = ahead->span,
        .at = ahead->at,
        .apart = ahead->apart ? ahead->apart : first,
        .share =
            min64(multiply_adds * ahead->pace >> PACE_BITS, ahead->apart ? second : first + second),
        .first_bytes = first,
        .second_bytes = second,
    };
}

/* In the order of addresses, which the CPU's own prefetcher follows and runs ahead of. */
INLINE void prefetch_turn(struct pacer *pacer, enum cache_level level) {
    KEEP_IN_LOOP(pacer->at); /* or the levels share addresses, which takes registers */
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it may lie outside any object */
    const char *first = (const char *)pacer->at;
    UNROLLED for (int byte = 0; byte < pacer->first_bytes; byte += CACHE_LINE)
        prefetch_line(first + byte, level);
    /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
    const char *second = (const char *)(pacer->at + pacer->apart);
    UNROLLED for (int byte = 0; byte < pacer->second_bytes; byte += CACHE_LINE)
        prefetch_line(second + byte, level);
}

INLINE void take_turn(struct pacer *pacer) {
    const int level = pacer->home->level;
    if (__builtin_expect(level == 2, true))
        prefetch_turn(pacer, INTO_L2);
    else if (level == 1)
        prefetch_turn(pacer, INTO_L1);
    pacer->at += pacer->share;
    if (__builtin_expect_with_probability(pacer->at < pacer->span->end, true, 0.99)) return;
    pacer->span = pacer->span->next;
    pacer->at = pacer->span->begin;
}

INLINE void stop_pacing(const struct pacer *pacer) {
    pacer->home->span = pacer->span;
    pacer->home->at = pacer->at;
}

/* Counts some multiply-adds as done, and fetches what the turns have left of their share. A loop
 * whose turns are long calls this in place of them. */
INLINE void catch_up(struct lookahead *ahead, int64_t multiply_adds) {
    ahead->due += multiply_adds * ahead->pace;
    const int64_t due = ahead->due >> PACE_BITS;
    struct pacer pacer = start_pacing(ahead, 0, 4 * (int64_t)CACHE_LINE);
    pacer.share = pacer.first_bytes + (ahead->apart ? 0 : pacer.second_bytes);
    while (pacer.at - pacer.span->begin + pacer.span->bytes_before + CACHE_LINE <= due)
        take_turn(&pacer);
    stop_pacing(&pacer);
}

#endif
