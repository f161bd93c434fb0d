/* One KV head of one sequence as doubles, so that each element is decoded once. */
#ifndef LOWTRI_TESTS_ORACLE_WIDENED_H
#define LOWTRI_TESTS_ORACLE_WIDENED_H

#include "tests/oracle/tensors.h"

struct widened {
    int64_t kv_head;
    double k_descale, v_descale;
    double *k, *v; /* [keys][width] and [keys][value_width], before their descales */
    bool *has_column;
};

struct widened new_widened(struct scene *scene, const lowtri_attention *call);

/* Before each head of a sequence, in order. */
void turn_to_head(struct widened *cache, const lowtri_attention *call,
                  const struct sequence *sequence, int64_t head);

/* Only for a column that a row sees, since an unseen one may lie in an evicted page. */
void widen_column(const struct widened *cache, const lowtri_attention *call,
                  const struct sequence *sequence, int64_t column);

void widen_line(double *values, struct line line, int64_t count);

#endif
