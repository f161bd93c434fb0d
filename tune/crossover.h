/* How far an algorithm that won at one count of rows goes on winning. */
#ifndef LOWTRI_TUNE_CROSSOVER_H
#define LOWTRI_TUNE_CROSSOVER_H

#include "kernels/contract/range.h"
#include "tune/search.h"

/* The folded rows over which `winner` is no slower than the default. They hold the search's own. */
struct range lowtri_find_crossovers(const struct search *search, const struct tiling *winner);

#endif
