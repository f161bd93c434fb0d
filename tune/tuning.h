/* A whole run of the tuner: shares out the budget, records each finding, and prints the table. */
#pragma once

#include "tune/targets.h"

/* `calls` may be NULL. A first Ctrl-C keeps what is finished. Throws unless something was tuned. */
void tune(lowtri_context *context, const std::vector<shape> &targets, const recording *calls,
          const std::string &path, double deadline);
