/* How files and flags spell precisions, algorithms and engines. */
#ifndef LOWTRI_DISPATCH_PROFILE_NAMES_H
#define LOWTRI_DISPATCH_PROFILE_NAMES_H

#include "kernels/contract/algorithm.h"

enum { PRECISION_COUNT = LOWTRI_PRECISION_HALF + 1 };

extern const char *const lowtri_precision_names[PRECISION_COUNT];
extern const char *const lowtri_algorithm_names[ALGORITHM_COUNT];
extern const char *const lowtri_engine_names[ENGINE_COUNT];

#endif
