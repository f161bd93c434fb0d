#include "dispatch/profile/nearest.h"

#include <stdlib.h>

#include "dispatch/error.h"
#include "dispatch/profile/octaves.h"

/* Twice the width is too far on its own; eight times both lengths is still near. */
enum { MAX_DISTANCE = 7 };

/* Sizes on a logarithmic scale, weighted by how far a difference moves the best tiling. */
struct coordinates {
    uint8_t along[6];
};

struct problem_class {
    int kind;
    struct coordinates at;
};

struct indexed_entry {
    struct coordinates at;
    const struct algorithm *algorithm; /* what the tuner timed */
    bool has_our_cores;
    const struct profile_entry *entry;
};

static struct problem_class classify(const struct profile_user *user,
                                     const struct problem *problem) {
    const int algorithm =
        (int)lowtri_fastest_algorithm(default_kernels(user, problem), problem)->id;
    const int engine = problem->allows_bf16_dot    ? ENGINE_BF16
                       : problem->allows_int16_dot ? ENGINE_INT16
                                                   : ENGINE_F32;
    return (struct problem_class){
        .kind = (ENGINE_INT8 * (int)problem->key_type + engine) * ALGORITHM_COUNT + algorithm,
        .at = {{2 * half_octaves(problem->width), 2 * half_octaves(problem->value_width),
                half_octaves(problem->group), octaves(problem->kv_heads), octaves(problem->queries),
                octaves(problem->keys)}},
    };
}

static int distance(const struct coordinates *a, const struct coordinates *b) {
    int sum = 0;
    for (size_t axis = 0; axis < sizeof a->along; axis++)
        sum += abs(a->along[axis] - b->along[axis]);
    return sum;
}

static bool is_no_larger(const struct coordinates *a, const struct coordinates *b) {
    for (size_t axis = 0; axis < sizeof a->along; axis++) {
        if (a->along[axis] > b->along[axis]) return false;
    }
    return true;
}

bool lowtri_is_same_class(const struct profile_user *user, const struct problem *a,
                          const struct problem *b) {
    const struct problem_class first = classify(user, a);
    const struct problem_class second = classify(user, b);
    return first.kind == second.kind && distance(&first.at, &second.at) == 0;
}

/* A fixed ISA is never changed, and a tuning that had no choice of ISA never makes one. */
static bool is_usable(const struct profile_user *user, const struct profile_entry *entry) {
    if (entry->is_stale) return false;
    return user->isa_is_fixed ? entry->tiling.kernels == user->kernels : !entry->isa_is_fixed;
}

lowtri_status lowtri_index_entries(struct entry_index *index, const struct profile_entries *entries,
                                   lowtri_error *error) {
    const struct profile_user *user = &index->user;
    if (entries->count == 0) return LOWTRI_OK;
    index->items = calloc((size_t)entries->count, sizeof *index->items);
    if (!index->items) return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory for the profile");

    int count = 0;
    for (int kind = 0; kind < PROBLEM_KINDS; kind++) {
        for (int i = 0; i < entries->count; i++) {
            const struct profile_entry *entry = &entries->items[i];
            if (!is_usable(user, entry)) continue;
            const struct problem_class class = classify(user, &entry->problem);
            if (class.kind != kind) continue;
            index->items[count++] = (struct indexed_entry){
                .at = class.at,
                .algorithm = algorithm_for(&entry->tiling, &entry->problem),
                .has_our_cores =
                    entry->cores == user->cores && entry->pool_threads == user->threads,
                .entry = entry,
            };
        }
        index->starts[kind + 1] = count;
    }
    return LOWTRI_OK;
}

/* Another tier may draw the line between two algorithms elsewhere, and so may the tuner. */
static bool runs_as_timed(const struct indexed_entry *item, const struct problem *problem) {
    const struct profile_entry *entry = item->entry;
    if (!entry->tiling.overrules_algorithm)
        return algorithm_for(&entry->tiling, problem) == item->algorithm;
    const int64_t rows = folded_rows(problem);
    return problem->width == entry->problem.width && entry->least_rows <= rows &&
           rows <= entry->most_rows;
}

struct nearest_entries lowtri_nearest_entries(const struct entry_index *index,
                                              const struct problem *problem) {
    struct nearest_entries nearest = {0};
    if (!index->items) return nearest;
    const struct problem_class class = classify(&index->user, problem);
    int tiles_distance = MAX_DISTANCE, layout_distance = MAX_DISTANCE;
    for (int i = index->starts[class.kind]; i < index->starts[class.kind + 1]; i++) {
        const struct indexed_entry *item = &index->items[i];
        const int away = distance(&class.at, &item->at);
        if (away > MAX_DISTANCE || !runs_as_timed(item, problem)) continue;
        if (away <= tiles_distance) {
            tiles_distance = away;
            nearest.tiles = item->entry;
        }
        if (item->has_our_cores && away <= layout_distance && is_no_larger(&class.at, &item->at)) {
            layout_distance = away;
            nearest.layout = item->entry;
        }
    }
    nearest.is_own_class = tiles_distance == 0;
    return nearest;
}
