/* The shapes that a command line asks about. */
#pragma once

#include "measure/command/subject.h"

struct Lengths {
    int64_t queries = 0, keys = 0; /* zero when not given */
};

/* Whether no calls, model or shape were given. */
inline bool is_suite(const Subject &subject, Lengths given) {
    return !subject.is_workload() && !subject.flags().has_extents && !given.queries && !given.keys;
}

/* A short budget serves the first ones. */
std::vector<shape> shapes_of(const Subject &subject, Lengths given);

/* A class of problem does not tell masks apart, and its first shape speaks for it. */
std::vector<shape> one_of_each_class(const lowtri_context *context,
                                     const std::vector<shape> &shapes);

inline bool is_same_class(const lowtri_context *context, const shape &a, const shape &b) {
    const problem first = lowtri_shape_problem(&a), second = lowtri_shape_problem(&b);
    return lowtri_is_same_class(lowtri_context_settings(context), &first, &second);
}
