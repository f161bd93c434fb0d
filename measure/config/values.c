#include "measure/config/values.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#ifdef _WIN32
#include <shlwapi.h>
#define MATCHES PathMatchSpecA
#else
#include <fnmatch.h>
#define MATCHES(name, pattern) (fnmatch(pattern, name, 0) == 0)
#endif

bool lowtri_mark_seen(struct reading *reading, const json_object *object, const char *key) {
    char name[160];
    (void)snprintf(name, sizeof name, "%p %s", (const void *)object, key);
    if (json_object_object_get_ex(reading->seen, name, NULL)) return true;
    json_object_object_add(reading->seen, name, NULL);
    return false;
}

static bool find(const struct config *config, json_object *object, const char *key,
                 json_object **value) {
    if (!json_object_object_get_ex(object, key, value)) return false;
    lowtri_mark_seen(config->reading, object, key);
    return true;
}

static json_object *prefixed(const struct config *config, const char *prefix, const char *key) {
    char name[96];
    json_object *value = NULL;
    (void)snprintf(name, sizeof name, "%s%s", prefix, key);
    if (find(config, config->object, name, &value) || strncmp(key, "num_", 4) != 0) return value;
    (void)snprintf(name, sizeof name, "num_%s%s", prefix, key + 4);
    find(config, config->object, name, &value);
    return value;
}

/* Every spelling is looked for, so that none is later taken for an unknown key. */
json_object *lowtri_config_value(const struct config *config, const char *const *keys,
                                 const char **found) {
    enum { OWN, PREFIXES = sizeof config->prefixes / sizeof *config->prefixes, PLAIN };
    json_object *first = NULL;
    for (int place = OWN; place <= PLAIN; place++) {
        for (const char *const *key = keys; *key; key++) {
            json_object *value = NULL;
            if (place == OWN)
                find(config, config->own, *key, &value);
            else if (place < PLAIN && config->prefixes[place - 1])
                value = prefixed(config, config->prefixes[place - 1], *key);
            /* An explicit null switches a family's default off, as it does in transformers. */
            else if (place == PLAIN && !find(config, config->object, *key, &value))
                find(config, config->defaults, *key, &value);
            if (first || !value) continue;
            first = value;
            if (found) *found = *key;
        }
    }
    return first;
}

void lowtri_config_reject(const struct config *config, const char *key, json_object *value,
                          const char *expected) {
    struct reading *reading = config->reading;
    if (reading->status != LOWTRI_OK) return;
    const char *found = json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE);
    reading->status =
        REFUSE(reading->error, "%s is %.40s; expected %s", key, found ? found : "wrong", expected);
}

/* Negative if it is none. */
static int64_t as_count(json_object *value) {
    const bool is_number =
        json_object_is_type(value, json_type_int) || json_object_is_type(value, json_type_double);
    const double number = is_number ? json_object_get_double(value) : NAN;
    return number >= 0 && number <= INT32_MAX && number == floor(number) ? (int64_t)number : -1;
}

int64_t lowtri_config_count(const struct config *config, const char *const *keys,
                            int64_t otherwise) {
    const char *key = NULL;
    json_object *value = lowtri_config_value(config, keys, &key);
    if (config->depth && json_object_is_type(value, json_type_array)) {
        const int64_t length = (int64_t)json_object_array_length(value);
        if (length && length < config->depth && config->depth % length) {
            lowtri_config_reject(config, key, value, "a list with one entry for each layer");
            return otherwise;
        }
        value = length ? json_object_array_get_idx(value, (size_t)(config->index % length)) : NULL;
    }
    if (!value) return otherwise;
    const int64_t count = as_count(value);
    if (count >= 0) return count;
    lowtri_config_reject(config, key, value, "a whole number from 0 to 2147483647");
    return otherwise;
}

int64_t lowtri_config_entry(const struct config *config, const char *const *keys, int64_t index,
                            int64_t otherwise) {
    const char *key = NULL;
    json_object *list = lowtri_config_value(config, keys, &key);
    if (!list) return otherwise;
    const bool is_list = json_object_is_type(list, json_type_array);
    const int64_t count = is_list ? as_count(json_object_array_get_idx(list, (size_t)index)) : -1;
    if (count >= 0) return count;
    lowtri_config_reject(config, key, list, "a list of whole numbers, for each layer or stage");
    return otherwise;
}

static json_object *typed(const struct config *config, const char *const *keys, json_type type,
                          const char *expected) {
    const char *key = NULL;
    json_object *value = lowtri_config_value(config, keys, &key);
    if (!value || json_object_is_type(value, type)) return value;
    lowtri_config_reject(config, key, value, expected);
    return NULL;
}

bool lowtri_config_flag(const struct config *config, const char *key, bool otherwise) {
    json_object *value = typed(config, KEYS(key), json_type_boolean, "true or false");
    return value ? json_object_get_boolean(value) : otherwise;
}

const char *lowtri_config_text(const struct config *config, const char *const *keys) {
    for (; *keys; keys++) {
        json_object *value = typed(config, KEYS(*keys), json_type_string, "a string");
        if (json_object_get_string_len(value) > 0) return json_object_get_string(value);
    }
    return "";
}

json_object *lowtri_config_list(const struct config *config, const char *const *keys) {
    return typed(config, keys, json_type_array, "a list");
}

struct config lowtri_config_part(const struct config *config, const char *const *keys) {
    return (struct config){.reading = config->reading,
                           .object = typed(config, keys, json_type_object, "an object")};
}

void lowtri_assume(const struct config *config, const char *what, ...) {
    struct assumptions *assumptions = &config->reading->model->assumptions;
    char text[sizeof *assumptions->lines - 80], line[sizeof *assumptions->lines];
    va_list arguments;
    va_start(arguments, what);
    (void)vsnprintf(text, sizeof text, what, arguments);
    va_end(arguments);
    for (char *letter = text; *letter; letter++)
        if (*letter < ' ' || *letter > '~') *letter = '?';
    (void)snprintf(
        line, sizeof line,
        "assumed: %s. To be sure, run it under LOWTRI_RECORD=FILE and give --calls FILE.", text);
    for (int i = 0; i < assumptions->count; i++)
        if (strcmp(assumptions->lines[i], line) == 0) return;
    if (assumptions->count < MAX_ASSUMPTIONS)
        memcpy(assumptions->lines[assumptions->count++], line, strlen(line) + 1);
}

bool lowtri_has_index(json_object *list, int64_t index) {
    for (size_t i = 0; list && i < json_object_array_length(list); i++)
        if (json_object_get_int64(json_object_array_get_idx(list, i)) == index) return true;
    return false;
}

bool lowtri_is_among(const char *name, const char *patterns) {
    char pattern[64];
    for (int length = 0; sscanf(patterns, "%63s%n", pattern, &length) == 1; patterns += length)
        if (MATCHES(name, pattern)) return true;
    return false;
}
