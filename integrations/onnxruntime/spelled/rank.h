/* The runtime loses track of ranks at a Reshape whose target is computed, which is where most
 * exports split their heads. This works them out from the operators. */
#pragma once

#include "host/graph.h"

struct rank {
    int at_least;
    bool is_exact;
};

struct rank rank_of(value_ref value);
