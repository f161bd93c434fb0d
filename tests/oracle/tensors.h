/* Where a descriptor says that its rows are, and new tensors in every layout. */
#ifndef LOWTRI_TESTS_ORACLE_TENSORS_H
#define LOWTRI_TESTS_ORACLE_TENSORS_H

#include "tests/oracle/formats.h"
#include "tests/oracle/scene.h"

struct shape {
    int64_t batch, heads, tokens, width;
};

/* The same elements, as LOWTRI_STRIDED. */
lowtri_tensor with_strides(lowtri_tensor tensor, struct shape shape);
struct line line_at(lowtri_tensor tensor, struct shape shape, int64_t batch, int64_t head,
                    int64_t token);

/* The axes that may have a stride of zero. Only a mask's last one may. */
enum broadcasting { NO_AXIS, OUTER_AXES, ANY_AXIS };

/* All blank. A random one may have its axes reordered, padded, reversed and broadcast. */
lowtri_tensor plain_tensor(struct scene *scene, lowtri_type type, struct shape shape);
lowtri_tensor random_tensor(struct scene *scene, lowtri_type type, struct shape shape,
                            enum broadcasting broadcasting);
void store_normal(struct scene *scene, struct line line, int64_t count, float deviation);

/* One sequence of a call, with the defaults filled in. */
struct sequence {
    int64_t index;
    int64_t queries, keys;
    int64_t live_queries, filled_keys;
    int64_t query_batch, first_query; /* where it starts in Q, out, lse and q_positions */
    int64_t key_batch, first_key;     /* likewise in K, V and key_positions */
};

struct sequence sequence_of(const lowtri_attention *call, int64_t index);
int64_t kv_heads_of(const lowtri_attention *call);
int64_t value_width_of(const lowtri_attention *call);
int64_t page_stride_of(const lowtri_attention *call);

struct shape query_shape(const lowtri_attention *call, int64_t width);
struct shape key_shape(const lowtri_attention *call, int64_t width);
struct shape mask_shape(const lowtri_attention *call);
struct shape block_mask_shape(const lowtri_attention *call);

/* Rows by the sequence's own queries and columns, through packing and pages. */
struct line q_line(const lowtri_attention *call, const struct sequence *sequence, int64_t head,
                   int64_t query);
struct line out_line(const lowtri_attention *call, const struct sequence *sequence, int64_t head,
                     int64_t query);
struct line k_line(const lowtri_attention *call, const struct sequence *sequence, int64_t kv_head,
                   int64_t column);
struct line v_line(const lowtri_attention *call, const struct sequence *sequence, int64_t kv_head,
                   int64_t column);

/* Results list their rows by sequence, then query, then head. */
int64_t row_count(const lowtri_attention *call);
int64_t first_row(const lowtri_attention *call, int64_t sequence);

static inline int64_t divide_up(int64_t count, int64_t step) {
    return (count + step - 1) / step;
}

#endif
