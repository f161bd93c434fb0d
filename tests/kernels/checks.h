/* One vector operation or micro-kernel, wrapped so that every tier takes and gives the same arrays.
 * The files that define checks are compiled for each tier, as the kernels are. */
#ifndef LOWTRI_TESTS_KERNELS_CHECKS_H
#define LOWTRI_TESTS_KERNELS_CHECKS_H

#include <stdalign.h>
#include <stdint.h>

#include "lowtri.h"

enum { CHECK_FLOATS = 1 << 15, VECTOR_FLOATS = 1024 };

struct check_run {
    /* Unit-normal, and exact in bf16, so that every engine starts from the same numbers. */
    alignas(64) float a[CHECK_FLOATS], b[CHECK_FLOATS], c[CHECK_FLOATS];
    char bytes[CHECK_FLOATS]; /* a quarter of them zero */
    float out[CHECK_FLOATS];  /* starts out zero */
    lowtri_type type;
};

struct check {
    const char *name;
    void (*run)(struct check_run *run);
    float tolerance;   /* of each output, relative to the largest */
    int types;         /* the set of types to run it on; zero if it takes none */
    const char *model; /* the portable check to agree with, if not the one of this name */
};

/* Each list ends with a check that has no name. */
struct tier_checks {
    const struct check *vectors, *kernels;
    void (*exp)(float *values, int count), (*tanh)(float *values, int count);
};

#endif
