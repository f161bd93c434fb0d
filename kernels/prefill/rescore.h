/* QK by a coarse engine, but for the rows that it would round too much. Those take a finer one.
 *
 * Integers round a row relative to its largest elements, so they lose the others' digits where a
 * channel is large in K and small in Q, or the reverse. bf16 loses digits where large terms cancel.
 * The backward pass takes dO V^T in the same way. */
#ifndef LOWTRI_KERNELS_PREFILL_RESCORE_H
#define LOWTRI_KERNELS_PREFILL_RESCORE_H

#include "kernels/prefill/panel.h"

enum { FINE_ENGINES = ENGINE_INT16 + 1 };

/* A panel's rows, or a tile's keys. Each part is made when it is first needed. */
struct fine_operand {
    float *squares; /* of their norms */
    float *packed[FINE_ENGINES];
    bool has_squares, is_packed[FINE_ENGINES];
};

/* The error that a product may have: a multiple of its terms' L2 norm, kept within two limits. */
struct tolerance {
    float of_terms, least, most;
};

/* What rounding both factors to f16 costs. */
#define F16_ERROR 3e-4F

/* A score's error is its weight's relative error, so these follow from the output's bounds. */
#define HALF_TOLERANCE ((struct tolerance){F16_ERROR, 2.7e-4F, 1.2e-3F})
#define FAST_TOLERANCE ((struct tolerance){0, 9e-3F, 9e-3F})

struct rescoring_room {
    float *rows, *scores;
    const char **cache_rows;
};

struct rescoring {
    const struct job *job;
    const struct tile *tile;
    const struct rescoring_room *room;
    struct tolerance tolerance;
    struct panel_rows rows;
    const struct matrix *keys;
    struct fine_operand *fine_rows, *fine_keys;
};

INLINE bool rescores(const struct job *job) {
    const int32_t exact_type = engine_of(job)->qk->query_row_type;
    return job->method.engine != ENGINE_F32 &&
           (job->query->q.tensor.type != exact_type || job->cache->k.tensor.type != exact_type);
}

/* For when its rows or keys have changed. */
INLINE void forget(struct fine_operand *operand) {
    operand->has_squares = operand->is_packed[ENGINE_F32] = operand->is_packed[ENGINE_INT16] =
        false;
}

INLINE const struct qk_engine *qk_of(const struct job *job, enum engine_id engine) {
    return job->method.kernels->prefill_engines[engine].qk;
}

INLINE enum engine_id finer_than(const struct job *job, enum engine_id engine) {
    return engine > ENGINE_INT16 && qk_of(job, ENGINE_INT16) ? ENGINE_INT16 : ENGINE_F32;
}

/* The panel's rows, as a finer engine multiplies them. */
INLINE float *fine_lanes(const struct rescoring *task, enum engine_id engine) {
    struct fine_operand *rows = task->fine_rows;
    if (!rows->is_packed[engine])
        pack_panel(task->job, qk_of(task->job, engine), &task->rows, rows->packed[engine],
                   task->room->rows);
    rows->is_packed[engine] = true;
    return rows->packed[engine];
}

/* These take nothing unless the job rescores. */
struct fine_operand lay_out_fine_rows(const struct job *job, int64_t width, struct arena *arena)
    PER_SIMD(lay_out_fine_rows);
struct fine_operand lay_out_fine_keys(const struct job *job, int64_t width, struct arena *arena)
    PER_SIMD(lay_out_fine_keys);
struct rescoring_room lay_out_rescoring_room(const struct job *job, struct arena *arena)
    PER_SIMD(lay_out_rescoring_room);

/* In place of the job's engine's QK, for some `rows` of the set that start at a whole vector.
 * Returns whether the product's maxima hold. */
bool multiply_and_rescore(const struct rescoring *task, struct range rows,
                          const struct panel_product *product) PER_SIMD(multiply_and_rescore);

#endif
