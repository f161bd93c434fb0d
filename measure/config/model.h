/* The attention layers of a Hugging Face config.json, or of a params.json. */
#ifndef LOWTRI_MEASURE_CONFIG_MODEL_H
#define LOWTRI_MEASURE_CONFIG_MODEL_H

#include "dispatch/profile/json_file.h"
#include "measure/shapes/shape.h"

enum { MAX_CONFIG_BYTES = 4 << 20, MAX_LAYERS = 4096, MAX_LAYER_GROUPS = 16, MAX_ASSUMPTIONS = 8 };

/* An encoder's chunks, such as the windows of an image, are sequences of their own. */
enum layer_kind { LAYER_GLOBAL, LAYER_WINDOW, LAYER_CHUNKED, LAYER_KINDS };

enum layer_role {
    ROLE_DECODER,
    ROLE_ENCODER,
    ROLE_CROSS, /* a decoder's queries on the encoder's output */
};

/* Every member has one size, so that two layers compare as bytes. */
struct layer {
    int64_t role, kind;
    int64_t heads, kv_heads;
    int64_t width, value_width;
    int64_t latent_width, latent_value_width;    /* of an MLA cache; zero for other models */
    int64_t reach;                               /* the keys of its window or chunk */
    int64_t picked_keys;                         /* that an indexer shows to each query, or zero */
    int64_t fixed_keys;                          /* such as Whisper's frames; zero if they vary */
    int64_t tokens_to_a_query, queries_to_a_key; /* where a stage pools them; zero counts as one */
};

struct layer_group {
    struct layer layer;
    int64_t count;
};

/* Whole sentences, each of which starts "assumed:". */
struct assumptions {
    int count;
    char lines[MAX_ASSUMPTIONS][320];
};

struct model {
    char name[128];   /* UTF-8 without control characters; may be empty */
    const char *part; /* the nested config that was read, such as "text_config", or NULL */
    int group_count;
    struct layer_group groups[MAX_LAYER_GROUPS]; /* an encoder's first; none without attention */
    int64_t max_tokens;                          /* zero when the config does not say */
    lowtri_type type;                            /* f32 when the config does not say */
    float softcap;
    struct assumptions assumptions;
};

lowtri_status lowtri_model_read(json_object *root, struct model *model, lowtri_error *error);

/* Of every role. */
int64_t lowtri_count_layers(const struct model *model, enum layer_kind kind);

/* A model with an encoder gives it the prompt, and only the other layers generate. */
bool lowtri_layer_runs(const struct model *model, const struct layer *layer, bool is_prompt);

/* For one input, in the model's type. An MLA model decodes from its latent cache, and prefills with
 * K and V expanded for each head. An encoder's window is given as a causal one of as many keys. */
struct shape lowtri_layer_shape(const struct model *model, const struct layer *layer,
                                int64_t queries, int64_t keys);

#endif
