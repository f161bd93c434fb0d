/* What lowtri relies on in ggml, whose CPU kernels are private and change without notice. */
#ifndef LOWTRI_GGML_INTERFACE_H
#define LOWTRI_GGML_INTERFACE_H

#define GGML_COMMON_DECL_C
#include "ggml-common.h"
#include "ggml-cpu-impl.h"
#include "ggml-threading.h"
#include "ops.h"

#define EXPECT(condition, what) \
    _Static_assert(condition, "lowtri: the interface of ggml has changed: " what)
// NOLINTNEXTLINE(bugprone-macro-parentheses): a type takes none
#define HAS_TYPE(function, pointer_type) _Generic(&(function), pointer_type : 1, default : 0)

typedef void ggml_operation(const struct ggml_compute_params *params, struct ggml_tensor *node);
typedef struct ggml_tensor *ggml_node_maker(struct ggml_context *graph, struct ggml_tensor *q,
                                            struct ggml_tensor *k, struct ggml_tensor *v,
                                            struct ggml_tensor *mask, float scale, float max_bias,
                                            float softcap);

EXPECT(HAS_TYPE(ggml_compute_forward_flash_attn_ext, ggml_operation *),
       "its attention kernel takes other arguments");
EXPECT(HAS_TYPE(ggml_compute_forward_soft_max, ggml_operation *),
       "its softmax takes other arguments");
EXPECT(HAS_TYPE(ggml_flash_attn_ext, ggml_node_maker *), "its attention node has other operands");
EXPECT(HAS_TYPE(ggml_barrier, void (*)(struct ggml_threadpool *)) &&
           HAS_TYPE(ggml_threadpool_chunk_set, void (*)(struct ggml_threadpool *, int)) &&
           HAS_TYPE(ggml_threadpool_chunk_add, int (*)(struct ggml_threadpool *, int)) &&
           HAS_TYPE(ggml_critical_section_start, void (*)(void)) &&
           HAS_TYPE(ggml_critical_section_end, void (*)(void)),
       "its threads meet in another way");
EXPECT(sizeof(block_q8_0) == 34 && sizeof(block_q4_0) == 18 && sizeof(block_q4_1) == 20 &&
           sizeof(block_q5_0) == 22 && sizeof(block_q5_1) == 24 && sizeof(block_iq4_nl) == 18,
       "its blocks have other sizes");

#endif
