/* What follows the finding on the first screen, for the terminal and the page alike. */
#pragma once

#include "bench/report/tables.h"

/* Pairs of a label and a sentence or two: the share of the limit, and what to choose. */
std::vector<Row> answers_of(const Report &report);

/* Pairs of a host and the line that applies what is recommended. Empty if nothing is. */
std::vector<Row> settings_of(const Report &report);

/* One row for each mask, at the longest length measured. */
Table mask_summary(const Report &report);

/* That screen, and the other tables if they were asked for. */
void print_report(const Report &report);
