/* What lowtri_attention means: pair by pair, in float64, with nothing skipped or reordered. */
#ifndef LOWTRI_TESTS_ORACLE_REFERENCE_H
#define LOWTRI_TESTS_ORACLE_REFERENCE_H

#include "tests/oracle/tensors.h"

struct expected_row {
    double *out;     /* [value_width] */
    double *weights; /* [the sequence's keys], before dropout */
    double lse;
    double top_score;    /* of its keys, not its sink; zero if the row sees nothing */
    double top_logit;    /* the same, but with its sink */
    double term_squares; /* the output's squared norm, had its terms not cancelled by chance */
    int64_t visible_keys;
};

bool is_visible(const lowtri_attention *call, const struct sequence *sequence, int64_t head,
                int64_t query, int64_t column);

/* Zero for a weight that is dropped. */
double dropout_factor(const lowtri_attention *call, int64_t sequence, int64_t head, int64_t query,
                      int64_t column);

/* [row_count(call)] */
struct expected_row *reference(struct scene *scene, const lowtri_attention *call);

/* Hides each key that may be skipped as weightless. A NaN that reaches a result in `call`, and not
 * in this, is free to do either. */
lowtri_attention without_sentinels(lowtri_attention call);

#endif
