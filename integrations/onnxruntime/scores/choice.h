/* Chooses between the library and the steps. Either gives the graph's result. */
#pragma once

#include "scores/terms.h"

bool is_quicker_by_steps(struct run *run, const struct scored_call *scored);
