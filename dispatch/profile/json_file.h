/* JSON in a user's file, with messages that name the cause. Release results with json_object_put.
 */
#ifndef LOWTRI_DISPATCH_PROFILE_JSON_FILE_H
#define LOWTRI_DISPATCH_PROFILE_JSON_FILE_H

#include <json.h>

#include "lowtri.h"

/* The text must hold one object. It needs no terminator. */
lowtri_status lowtri_json_parse(const char *text, size_t length, size_t max_bytes,
                                json_object **object, lowtri_error *error);
lowtri_status lowtri_json_read(const char *path, size_t max_bytes, json_object **object,
                               lowtri_error *error);

/* Replaces the file in one step, under its lock, which the caller holds. `object` is NULL if there
 * was no memory for it. */
lowtri_status lowtri_json_write(const char *path, json_object *object, size_t max_bytes,
                                lowtri_error *error);

#endif
