/* One problem of a tuning run. */
#ifndef LOWTRI_TUNE_ROW_H
#define LOWTRI_TUNE_ROW_H

#include "tune/search.h"

struct row {
    struct problem problem;
    struct search search;
    int halvings; /* of its work, to fit the budget */
    double least_seconds;
    struct finding finding;
    int32_t least_rows, most_rows; /* for an algorithm that overrules the planner's */
    lowtri_error shortage;         /* why there was no memory for it, or empty */
};

#endif
