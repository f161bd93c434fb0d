#include "measure/config.h"

#include <math.h>

#include "dispatch/error.h"

json_object *lowtri_config_value(const struct config *config, const char *key) {
    json_object *value = NULL;
    /* An explicit null switches a family's default off, as it does in transformers. */
    if (!json_object_object_get_ex(config->object, key, &value))
        json_object_object_get_ex(config->defaults, key, &value);
    return value;
}

void lowtri_config_reject(struct config *config, const char *key, json_object *value,
                          const char *expected) {
    if (config->status != LOWTRI_OK) return;
    const char *found = json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
    config->status =
        REFUSE(config->error, "%s is %.40s; expected %s", key, found ? found : "wrong", expected);
}

int64_t lowtri_config_count(struct config *config, const char *const *keys, int64_t otherwise) {
    for (; *keys; keys++) {
        json_object *value = lowtri_config_value(config, *keys);
        if (!value) continue;
        const bool is_number = json_object_is_type(value, json_type_int) ||
                               json_object_is_type(value, json_type_double);
        const double number = is_number ? json_object_get_double(value) : NAN;
        if (number >= 0 && number <= INT32_MAX && number == floor(number)) return (int64_t)number;
        lowtri_config_reject(config, *keys, value, "a whole number from 0 to 2147483647");
    }
    return otherwise;
}

bool lowtri_config_flag(struct config *config, const char *key, bool otherwise) {
    json_object *value = lowtri_config_value(config, key);
    if (json_object_is_type(value, json_type_boolean)) return json_object_get_boolean(value);
    if (value) lowtri_config_reject(config, key, value, "true or false");
    return otherwise;
}

const char *lowtri_config_text(struct config *config, const char *const *keys) {
    for (; *keys; keys++) {
        json_object *value = lowtri_config_value(config, *keys);
        if (json_object_get_string_len(value) > 0) return json_object_get_string(value);
        if (value && !json_object_is_type(value, json_type_string))
            lowtri_config_reject(config, *keys, value, "a string");
    }
    return "";
}
