/* The values of a model config, and the parts of the reader that share them. */
#ifndef LOWTRI_MEASURE_CONFIG_VALUES_H
#define LOWTRI_MEASURE_CONFIG_VALUES_H

#include "dispatch/error.h"
#include "measure/config/model.h"

/* Getters record the first bad value and carry on, so that a reader checks `status` once. */
struct reading {
    struct model *model;
    json_object *seen; /* the keys that were read or doubted, each with the object that holds it */
    lowtri_status status;
    lowtri_error *error;
};

/* One stack of layers. A key is sought in `own`, under each prefix, as it is, and in `defaults`. */
struct config {
    struct reading *reading;
    json_object *object;
    json_object *own; /* one layer's values; may be NULL */
    const char
        *prefixes[3];      /* "decoder_" finds decoder_layers and num_decoder_layers; may be NULL */
    json_object *defaults; /* what the model's family implies; may be NULL */
    int64_t index, depth;  /* of the layer that is read; a depth of zero before there is one */
};

/* The spellings of one key, the usual one first. */
#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define HEAD_KEYS                                                                    \
    KEYS("num_attention_heads", "n_head", "n_heads", "num_heads", "attention_heads", \
         "num_query_heads")

/* Returns whether the key was seen before. */
bool lowtri_mark_seen(struct reading *reading, const json_object *object, const char *key);

/* The first of `keys` that is set, or NULL. Its name goes in `found`, unless that is NULL. */
json_object *lowtri_config_value(const struct config *config, const char *const *keys,
                                 const char **found);

/* Each of these refuses a value of another type. A count is from 0 to INT32_MAX. For a layer, it
 * may be a list by layer, or one that repeats, in which null is as if the key were absent. */
int64_t lowtri_config_count(const struct config *config, const char *const *keys,
                            int64_t otherwise);
bool lowtri_config_flag(const struct config *config, const char *key, bool otherwise);
const char *lowtri_config_text(const struct config *config, const char *const *keys); /* or "" */
json_object *lowtri_config_list(const struct config *config, const char *const *keys);
/* A count from a list that has one for each layer or stage. */
int64_t lowtri_config_entry(const struct config *config, const char *const *keys, int64_t index,
                            int64_t otherwise);
/* Its `object` is NULL if there is none. */
struct config lowtri_config_part(const struct config *config, const char *const *keys);

void lowtri_config_reject(const struct config *config, const char *key, json_object *value,
                          const char *expected);

/* Adds "assumed: WHAT." and the way to do without guesses. */
LIKE_PRINTF void lowtri_assume(const struct config *config, const char *what, ...);

/* Whether `name` matches a word of `patterns`, in which "*" stands for any text. */
bool lowtri_is_among(const char *name, const char *patterns);

bool lowtri_has_index(json_object *list, int64_t index); /* `list` may be NULL */

/* heads.c: fills the heads and widths of a layer whose role and kind are set. */
void lowtri_read_heads(struct config config, struct layer *layer);

/* layers.c: adds the stack's layers to the model. */
void lowtri_read_layers(const struct config *config, enum layer_role role);
void lowtri_add_layers(struct reading *reading, const struct layer *layer, int64_t count);

/* patches.c. The first sets an encoder layer's kind and reach, if the model has such windows.
 * The second adds all layers of an encoder whose heads change from stage to stage. */
void lowtri_read_patch_window(const struct config *config, struct layer *layer);
void lowtri_read_stages(const struct config *config);

/* families.c. The caller frees the defaults, which may be NULL. */
json_object *lowtri_family_defaults(const char *model_type);
enum layer_role lowtri_role_of(const struct config *config); /* of a model with one stack */
/* Refuses a family without attention, and assumes where the config or family is not understood. */
void lowtri_state_doubts(const struct config *config);

/* doubts.c: assumes for each key, at any depth, that bears on attention and was not read. */
void lowtri_doubt_unread_keys(const struct config *config);
/* Likewise for the keys of the top level, when only a part of it was read. */
void lowtri_doubt_outer_keys(const struct config *part, json_object *root);

#endif
