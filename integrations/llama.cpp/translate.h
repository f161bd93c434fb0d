/* From a FLASH_ATTN_EXT node to a lowtri call. */
#ifndef LOWTRI_GGML_TRANSLATE_H
#define LOWTRI_GGML_TRANSLATE_H

#include "host.h"
#include "lowtri.h"

/* Why lowtri cannot serve the node, or NULL. The other two functions need a node that passed. */
const char *lowtri_ggml_obstacle(const struct ggml_tensor *node);

/* The room for the arrays that the call points to and the node does not hold. */
size_t lowtri_ggml_table_bytes(const struct ggml_tensor *node);

lowtri_attention lowtri_ggml_translate(const struct ggml_tensor *node, void *tables);

#endif
