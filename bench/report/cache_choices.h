/* The cache types and precisions that could take the place of a workload's own. */
#pragma once

#include <vector>

#include "measure/command/library.h"

struct CacheChoice {
    std::string name;
    std::vector<struct shape> shapes; /* one for each that was given */
};

/* The shapes' own choice comes first. A precision is left out where it would change no product. */
std::vector<CacheChoice> cache_choices(const lowtri_context *context,
                                       const std::vector<struct shape> &shapes);

/* With fewer sequences, queries or keys, until it can be timed in every one of those choices. */
struct shape within_reach(struct shape shape);

/* Such as "q8_0", or "q8_0/q4_0" where V has a type of its own. */
std::string cache_type_text(const struct shape &shape);
