/* The values of a model config, for model.c and model_layers.c. */
#ifndef LOWTRI_MEASURE_CONFIG_H
#define LOWTRI_MEASURE_CONFIG_H

#include "dispatch/profile/json_file.h"
#include "measure/model.h"

/* Getters record the first bad value and carry on, so that a reader checks `status` once. */
struct config {
    json_object *object;
    json_object *defaults; /* what the model's family implies; may be NULL */
    lowtri_status status;
    lowtri_error *error;
};

/* The spellings of one key, the usual one first. */
#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* NULL when the key is missing or null. */
json_object *lowtri_config_value(const struct config *config, const char *key);

/* The first of `keys` that is set, which must be a whole number from 0 to INT32_MAX. */
int64_t lowtri_config_count(struct config *config, const char *const *keys, int64_t otherwise);
bool lowtri_config_flag(struct config *config, const char *key, bool otherwise);
const char *lowtri_config_text(struct config *config, const char *const *keys); /* or "" */

void lowtri_config_reject(struct config *config, const char *key, json_object *value,
                          const char *expected);

/* Fills `layers`, `window` and `chunk`. */
void lowtri_config_layers(struct config *config, struct model *model);

#endif
