#include "dispatch/profile/fields.h"

#include <stdio.h>
#include <string.h>

#include "dispatch/error.h"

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

int32_t lowtri_multiple_field(struct fields *fields, const char *name, int64_t value, int32_t step,
                              int32_t least, int32_t most) {
    if (fields->writes) {
        put(fields, name, json_object_new_int64(value));
        return (int32_t)value;
    }
    /* json-c saturates integers that are too large, so they fall outside any range given here. */
    json_object *found = json_object_object_get(fields->object, name);
    const int64_t number = json_object_get_int64(found);
    if (json_object_is_type(found, json_type_int) && least <= number && number <= most &&
        number % step == 0)
        return (int32_t)number;
    char expected[80];
    if (step > 1)
        (void)snprintf(expected, sizeof expected, "a multiple of %d from %d to %d", step, least,
                       most);
    else
        (void)snprintf(expected, sizeof expected, "a whole number from %d to %d", least, most);
    reject(fields, name, expected);
    return 0;
}

bool lowtri_boolean_field(struct fields *fields, const char *name, bool value) {
    return json_object_get_boolean(fields->writes
                                       ? put(fields, name, json_object_new_boolean(value))
                                       : get(fields, name, json_type_boolean, "true or false"));
}

int lowtri_choice_field(struct fields *fields, const char *name, int value,
                        const char *const *choices, int count) {
    if (fields->writes) {
        put(fields, name, json_object_new_string(choices[value]));
        return value;
    }
    json_object *found = json_object_object_get(fields->object, name);
    for (int i = 0; i < count && json_object_is_type(found, json_type_string); i++) {
        if (choices[i] && (size_t)json_object_get_string_len(found) == strlen(choices[i]) &&
            strcmp(json_object_get_string(found), choices[i]) == 0)
            return i;
    }
    reject(fields, name, lowtri_list_names(choices, count, "\"").text);
    return 0;
}

json_object *lowtri_nested_field(struct fields *fields, const char *name, json_type type) {
    const bool is_list = type == json_type_array;
    if (!fields->writes) return get(fields, name, type, is_list ? "a list" : "an object");
    return put(fields, name, is_list ? json_object_new_array() : json_object_new_object());
}
