/* From a piece of a FLASH_ATTN_EXT node to a lowtri call. */
#ifndef LOWTRI_GGML_TRANSLATE_H
#define LOWTRI_GGML_TRANSLATE_H

#include "engine.h"
#include "pieces.h"

/* The other two functions need a node that passed. */
bool lowtri_ggml_understands(const struct ggml_host *host, const struct ggml_tensor *node,
                             lowtri_error *reason);

/* The room for the arrays that the call points to and the node does not hold. */
size_t lowtri_ggml_table_bytes(const struct ggml_tensor *node);

lowtri_attention lowtri_ggml_translate(const struct ggml_tensor *node, struct piece piece,
                                       void *tables);

#endif
