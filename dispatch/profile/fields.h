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

int32_t lowtri_multiple_field(struct fields *fields, const char *name, int64_t value, int32_t step,
                              int32_t least, int32_t most);

static inline int32_t lowtri_whole_field(struct fields *fields, const char *name, int64_t value,
                                         int32_t least, int32_t most) {
    return lowtri_multiple_field(fields, name, value, 1, least, most);
}

bool lowtri_boolean_field(struct fields *fields, const char *name, bool value);

/* An index into `choices`, of which any may be NULL. */
int lowtri_choice_field(struct fields *fields, const char *name, int value,
                        const char *const *choices, int count);

/* An object or a list, which is written empty. It belongs to `fields->object`. */
json_object *lowtri_nested_field(struct fields *fields, const char *name, json_type type);

#endif
