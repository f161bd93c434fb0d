/* Valid calls that between them use every field of the descriptor, in every combination. */
#ifndef LOWTRI_TESTS_ORACLE_RANDOM_CALL_H
#define LOWTRI_TESTS_ORACLE_RANDOM_CALL_H

#include "dispatch/profile/tiling.h"
#include "tests/oracle/tensors.h"

/* `work` bounds the multiplications, roughly. Whatever a call must not read is left blank. */
lowtri_attention random_call(struct scene *scene, int64_t work);

/* The steps of random_call, for tests that fix some of the choices. */
lowtri_attention random_shape(struct scene *scene, int64_t work);
void add_random_pages(struct scene *scene, lowtri_attention *call);
void add_random_lengths(struct scene *scene, lowtri_attention *call);
void add_random_rules(struct scene *scene, lowtri_attention *call);
void add_random_indices(struct scene *scene, lowtri_attention *call);
void add_random_tensors(struct scene *scene, lowtri_attention *call);

/* Changes to a whole call. The first sometimes adds segments and dropout, and the second takes
 * away what has no gradient. */
void add_training_rules(struct scene *scene, lowtri_attention *call);
void make_differentiable(struct scene *scene, lowtri_attention *call);
void make_reproducible(struct scene *scene, lowtri_attention *call);

/* Head-major tensors of the types already in the call, and an LSE. */
void add_plain_tensors(struct scene *scene, lowtri_attention *call);
/* Unit-normal Q, and K and V once descaled. */
void store_inputs(struct scene *scene, const lowtri_attention *call);

lowtri_type random_float_type(struct scene *scene);
lowtri_type random_cache_type(struct scene *scene, int64_t width);
struct tiling random_tiling(struct scene *scene, const struct kernel_set *kernels);

#endif
