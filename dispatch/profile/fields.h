/* The fields of one JSON object, read or written through the same calls, so that a format is listed
 * once. Each call takes the value to write, and returns that or the value that it read. */
#ifndef LOWTRI_DISPATCH_PROFILE_FIELDS_H
#define LOWTRI_DISPATCH_PROFILE_FIELDS_H

#include <json.h>
#include <stdbool.h>

#include "lowtri.h"

/* After a failure, reading gives zeros and the first message is kept. */
struct fields {
    json_object *object;
    bool writes;
    char prefix[32]; /* of each message */
    lowtri_status status;
    lowtri_error *error;
};

int64_t lowtri_multiple_field(struct fields *fields, const char *name, int64_t value, int32_t step,
                              int64_t least, int64_t most);

static inline int32_t lowtri_whole_field(struct fields *fields, const char *name, int64_t value,
                                         int32_t least, int32_t most) {
    return (int32_t)lowtri_multiple_field(fields, name, value, 1, least, most);
}

bool lowtri_boolean_field(struct fields *fields, const char *name, bool value);

/* An index into `choices`, of which any may be NULL. */
int lowtri_choice_field(struct fields *fields, const char *name, int value,
                        const char *const *choices, int count);

/* An index into `numbers`, which are ended by zero. */
int lowtri_listed_field(struct fields *fields, const char *name, int index, const int *numbers);

/* `types` is a set, such as CACHE_TYPES. */
lowtri_type lowtri_type_field(struct fields *fields, const char *name, lowtri_type type, int types);

/* A list of some of `choices`, with a bit for each. */
uint32_t lowtri_set_field(struct fields *fields, const char *name, uint32_t set,
                          const char *const *choices, int count);

/* Whether an optional field is there. It is written if `is_wanted`. */
static inline bool lowtri_has_field(const struct fields *fields, const char *name, bool is_wanted) {
    return fields->writes ? is_wanted : json_object_object_get_ex(fields->object, name, NULL);
}

/* Writes `version` as format_version, or refuses a file whose own is higher. */
void lowtri_version_field(struct fields *fields, int version);

/* An object or a list, which is written empty. It belongs to `fields->object`. */
json_object *lowtri_nested_field(struct fields *fields, const char *name, json_type type);

/* Takes `item` over, which is NULL if there was no memory for it. */
void lowtri_append_item(struct fields *fields, json_object *list, json_object *item);

/* For a field that has the name of its member. */
#define WHOLE(owner, member, least, most) \
    (owner)->member = lowtri_whole_field(fields, #member, (owner)->member, least, most)
#define TYPE(owner, member, types) \
    (owner)->member = lowtri_type_field(fields, #member, (owner)->member, types)
#define CHOICE(owner, member, choices)                                                    \
    (owner)->member = lowtri_choice_field(fields, #member, (int)(owner)->member, choices, \
                                          sizeof(choices) / sizeof *(choices))

/* The object that was written, or NULL when memory was short. */
json_object *lowtri_finish_fields(const struct fields *fields);

#endif
