/* What the tuner found, and what it prints when it is done. */
#pragma once

#include "measure/command/library.h"
#include <vector>

extern "C" {
#include "tune/search.h"
}

/* One problem of a tuning run. */
struct Row {
    shape target;
    struct search search; /* of the target, or of less of it */
    int halvings;         /* of its work, to fit the budget */
    bool is_smallest;
    double least_seconds;
    struct finding finding;
    profile_entry entry;   /* as it was recorded */
    lowtri_error shortage; /* why there was no memory for it, or empty */
};

void print_table(const lowtri_context *context, const std::vector<Row> &rows);
void print_deployment(const lowtri_context *context, const std::string &path, int recorded);

/* Loads the profile afresh, as the recorded program would, and looks its calls up. */
void print_workload_gain(const lowtri_context *context, const std::string &path,
                         const recording &calls, const std::vector<Row> &rows);
