/* The attention layers of a Hugging Face config.json. */
#ifndef LOWTRI_MEASURE_MODEL_H
#define LOWTRI_MEASURE_MODEL_H

#include "measure/shape.h"

enum { MAX_CONFIG_BYTES = 4 << 20 };

enum layer_kind { LAYER_GLOBAL, LAYER_WINDOW, LAYER_CHUNKED, LAYER_KINDS };

struct model {
    char name[128];              /* UTF-8 without control characters; may be empty */
    int64_t layers[LAYER_KINDS]; /* how many of each; layers without attention are left out */
    int64_t heads, kv_heads;
    int64_t width, value_width;
    int64_t latent_width, latent_value_width; /* of an MLA cache; zero for other models */
    int64_t window, chunk;                    /* zero unless some layer is of that kind */
    int64_t max_tokens;                       /* zero when the config does not say */
    lowtri_type type;                         /* f32 when the config does not say */
    float softcap;
};

/* `path` is the file or its folder. Messages start with it. */
lowtri_status lowtri_model_read(const char *path, struct model *model, lowtri_error *error);

/* `text` needs no terminator. */
lowtri_status lowtri_model_parse(const char *text, size_t length, struct model *model,
                                 lowtri_error *error);

/* One causal layer at batch 1 in the model's type. An MLA model decodes from its latent cache, and
 * prefills with K and V expanded for each head. */
struct shape lowtri_model_shape(const struct model *model, enum layer_kind kind, int64_t queries,
                                int64_t keys);

#endif
