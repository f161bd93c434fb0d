/* A call's outputs, and how far they may be from the reference. */
#ifndef LOWTRI_TESTS_ORACLE_RESULT_H
#define LOWTRI_TESTS_ORACLE_RESULT_H

#include "tests/oracle/reference.h"

#define COMPLAIN(...) ((void)fprintf(stderr, __VA_ARGS__), false)

struct result {
    int64_t rows, width;
    float *out; /* [rows][width] */
    float *lse; /* [rows], or NULL */
    bool wrote_between_elements;
};

/* Moves the outputs out of the call, leaving them blank for its next run. */
struct result take_result(struct scene *scene, const lowtri_attention *call);

/* The documented relative L2 error of a call, for an output of the given type. */
double error_bound(const lowtri_attention *call, lowtri_type output_type);
/* How much the bound grows for a row with large scores. */
double bound_growth(const struct expected_row *row);

/* Half the gap between subnormals: no output can be nearer than this to a tiny value. */
double underflow_error(lowtri_type type, double expected);

/* NaN is near NaN and nothing else. */
bool is_near(double value, double expected, double tolerance);

/* Says on stderr what is wrong, if anything. */
bool is_close(const lowtri_attention *call, const struct result *result,
              const struct expected_row *expected);

void print_call(const lowtri_attention *call);

#endif
