/* A lowtri_runner over an OpenMP runtime that the process has already loaded, such as PyTorch's.
 * Linking one of our own would start a second pool to fight it. */
#ifndef LOWTRI_PYTHON_OPENMP_H
#define LOWTRI_PYTHON_OPENMP_H

#include "lowtri.h"

/* GOMP_parallel: what gcc makes of `#pragma omp parallel`. LLVM's and Intel's runtimes have it too.
 */
typedef void openmp_parallel(void (*member)(void *), void *shared, unsigned threads,
                             unsigned flags);

struct openmp_team {
    openmp_parallel *parallel;
    unsigned threads;
};

lowtri_runner lowtri_openmp_runner(struct openmp_team *team);

#endif
