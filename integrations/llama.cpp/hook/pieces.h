/* ggml lets a mask repeat every few heads or streams, and K and V be shared in different ways.
 * Strides cannot say that, so such a node is cut into equal pieces within which they can. */
#ifndef LOWTRI_GGML_PIECES_H
#define LOWTRI_GGML_PIECES_H

#include "interface.h"

/* ggml lists a tensor's axes fastest first. */
enum source { QUERY, KEY, VALUE, MASK, SINKS, KV_ROWS };
enum axis { ELEMENTS, TOKENS, HEADS, STREAMS };

/* Of Q's heads and streams. */
struct piece {
    int64_t first_head, heads, first_stream, streams;
};

/* How many neighbouring heads or streams of Q share one of K or V. */
static inline int64_t sharers(const struct ggml_tensor *node, enum source cache, enum axis axis) {
    return node->src[QUERY]->ne[axis] / node->src[cache]->ne[axis];
}

/* Usually the whole node. */
struct piece lowtri_ggml_first_piece(const struct ggml_tensor *node);

/* Returns false after the last. */
bool lowtri_ggml_next_piece(const struct ggml_tensor *node, struct piece *piece);

#endif
