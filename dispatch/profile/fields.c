#include "dispatch/profile/fields.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "dispatch/error.h"
#include "kernels/contract/formats.h"

/* Takes `value` over, and returns it unless memory is short. */
static json_object *put(struct fields *fields, const char *name, json_object *value) {
    if (fields->object && value && json_object_object_add(fields->object, name, value) == 0)
        return value;
    json_object_put(value);
    fields->status = LOWTRI_OUT_OF_MEMORY;
    return NULL;
}

/* Quotes the value as JSON, which escapes control characters, and cuts it between characters. */
static void reject(struct fields *fields, const char *name, const char *expected) {
    if (fields->status != LOWTRI_OK) return;
    json_object *value = NULL;
    const char *found = json_object_object_get_ex(fields->object, name, &value)
                            ? json_object_to_json_string_ext(value, JSON_C_TO_STRING_NOSLASHESCAPE)
                            : "missing";
    if (!found) found = "wrong";
    int length = (int)strnlen(found, 64);
    while (length > 0 && (found[length] & 0xc0) == 0x80) length--;
    fields->status = REFUSE(fields->error, "%s%s is %.*s; expected %s", fields->prefix, name,
                            length, found, expected);
}

static json_object *get(struct fields *fields, const char *name, json_type type,
                        const char *expected) {
    json_object *value = json_object_object_get(fields->object, name);
    if (!json_object_is_type(value, type)) reject(fields, name, expected);
    return fields->status == LOWTRI_OK ? value : NULL;
}

int64_t lowtri_multiple_field(struct fields *fields, const char *name, int64_t value, int32_t step,
                              int64_t least, int64_t most) {
    if (fields->writes) {
        put(fields, name, json_object_new_int64(value));
        return value;
    }
    /* json-c saturates integers that are too large, so they fall outside any range given here. */
    json_object *found = json_object_object_get(fields->object, name);
    const int64_t number = json_object_get_int64(found);
    if (json_object_is_type(found, json_type_int) && least <= number && number <= most &&
        number % step == 0)
        return number;
    char kind[32] = "a whole number", expected[96];
    if (step > 1) (void)snprintf(kind, sizeof kind, "a multiple of %d", step);
    (void)snprintf(expected, sizeof expected, "%s from %" PRId64 " to %" PRId64, kind, least, most);
    reject(fields, name, expected);
    return 0;
}

bool lowtri_boolean_field(struct fields *fields, const char *name, bool value) {
    return json_object_get_boolean(fields->writes
                                       ? put(fields, name, json_object_new_boolean(value))
                                       : get(fields, name, json_type_boolean, "true or false"));
}

/* Or -1. */
static int index_among(json_object *found, const char *const *choices, int count) {
    for (int i = 0; i < count && json_object_is_type(found, json_type_string); i++) {
        if (choices[i] && (size_t)json_object_get_string_len(found) == strlen(choices[i]) &&
            strcmp(json_object_get_string(found), choices[i]) == 0)
            return i;
    }
    return -1;
}

int lowtri_choice_field(struct fields *fields, const char *name, int value,
                        const char *const *choices, int count) {
    if (fields->writes) {
        put(fields, name, json_object_new_string(choices[value]));
        return value;
    }
    const int index = index_among(json_object_object_get(fields->object, name), choices, count);
    if (index >= 0) return index;
    reject(fields, name, lowtri_list_names(choices, count, "\"").text);
    return 0;
}

int lowtri_listed_field(struct fields *fields, const char *name, int index, const int *numbers) {
    if (fields->writes) {
        put(fields, name, json_object_new_int(numbers[index]));
        return index;
    }
    json_object *found = json_object_object_get(fields->object, name);
    char expected[64] = "one of";
    for (int i = 0; numbers[i]; i++) {
        if (json_object_is_type(found, json_type_int) && json_object_get_int64(found) == numbers[i])
            return i;
        const size_t used = strlen(expected);
        (void)snprintf(expected + used, sizeof expected - used, "%s %d", i ? "," : "", numbers[i]);
    }
    reject(fields, name, expected);
    return 0;
}

lowtri_type lowtri_type_field(struct fields *fields, const char *name, lowtri_type type,
                              int types) {
    return (lowtri_type)lowtri_choice_field(fields, name, (int)type, names_of_types(types).names,
                                            TYPE_COUNT);
}

uint32_t lowtri_set_field(struct fields *fields, const char *name, uint32_t set,
                          const char *const *choices, int count) {
    json_object *list = lowtri_nested_field(fields, name, json_type_array);
    if (!list) return 0;
    if (fields->writes) {
        for (int i = 0; i < count; i++)
            if (set >> i & 1) lowtri_append_item(fields, list, json_object_new_string(choices[i]));
        return set;
    }
    set = 0;
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        const int index = index_among(json_object_array_get_idx(list, i), choices, count);
        if (index >= 0)
            set |= 1u << index;
        else
            reject(fields, name, "a list of the names that lowtri writes");
    }
    return set;
}

void lowtri_version_field(struct fields *fields, int version) {
    const int found = lowtri_whole_field(fields, "format_version", version, 1, INT32_MAX);
    if (found > version)
        fields->status = REFUSE(
            fields->error, "it is from a newer lowtri: format_version is %d, and this one reads %d",
            found, version);
}

json_object *lowtri_nested_field(struct fields *fields, const char *name, json_type type) {
    const bool is_list = type == json_type_array;
    if (!fields->writes) return get(fields, name, type, is_list ? "a list" : "an object");
    return put(fields, name, is_list ? json_object_new_array() : json_object_new_object());
}

void lowtri_append_item(struct fields *fields, json_object *list, json_object *item) {
    if (item && json_object_array_add(list, item) == 0) return;
    json_object_put(item);
    fields->status = LOWTRI_OUT_OF_MEMORY;
}

json_object *lowtri_finish_fields(const struct fields *fields) {
    if (fields->status == LOWTRI_OK) return fields->object;
    json_object_put(fields->object);
    return NULL;
}
