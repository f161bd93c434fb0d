#include "dispatch/profile/json_file.h"

#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dispatch/error.h"
#include "dispatch/os/writing.h"

static bool starts_with(const char *text, size_t length, const char *start) {
    return length >= strlen(start) && memcmp(text, start, strlen(start)) == 0;
}

static lowtri_status refuse_at(const char *text, size_t offset, const char *cause,
                               lowtri_error *error) {
    size_t line = 1, column = 1;
    for (size_t i = 0; i < offset; i++) {
        line += text[i] == '\n';
        column = text[i] == '\n' ? 1 : column + 1;
    }
    return REFUSE(error, "bad JSON at line %zu, column %zu: %s", line, column, cause);
}

lowtri_status lowtri_json_parse(const char *text, size_t length, size_t max_bytes,
                                json_object **object, lowtri_error *error) {
    if (length > max_bytes) return REFUSE(error, "it is larger than %zu MiB", max_bytes >> 20);
    if (starts_with(text, length, "\xef\xbb\xbf")) text += 3, length -= 3; /* as Notepad saves it */
    if (length == 0) return REFUSE(error, "it is empty");
    if (starts_with(text, length, "\xff\xfe") || starts_with(text, length, "\xfe\xff"))
        return REFUSE(error, "it starts with the byte-order mark of UTF-16; save it as UTF-8");
    json_tokener *tokener = json_tokener_new();
    if (!tokener) return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory to parse it");
    json_tokener_set_flags(tokener, JSON_TOKENER_VALIDATE_UTF8);
    errno = 0;
    json_object *parsed = json_tokener_parse_ex(tokener, text, (int)length);
    const bool lacked_memory = !parsed && errno == ENOMEM; /* json-c 0.16 has no status for it */
    const enum json_tokener_error failure = json_tokener_get_error(tokener);
    const size_t end = json_tokener_get_parse_end(tokener);
    json_tokener_free(tokener);
    if (lacked_memory) return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory to parse it");
    if (failure == json_tokener_continue)
        return refuse_at(text, end, "it ends too soon, or is not an object", error);
    if (failure) return refuse_at(text, end, json_tokener_error_desc(failure), error);
    if (end == length && json_object_is_type(parsed, json_type_object)) {
        *object = parsed;
        return LOWTRI_OK;
    }
    json_object_put(parsed);
    if (end < length) return refuse_at(text, end, "text follows the first value", error);
    return REFUSE(error, "it is not a JSON object");
}

static lowtri_status refuse_errno(lowtri_error *error) {
    const int cause = errno;
    return lowtri_fail(error, cause == ENOMEM ? LOWTRI_OUT_OF_MEMORY : LOWTRI_INVALID_ARGUMENT,
                       "%s", strerror(cause));
}

lowtri_status lowtri_json_read(const char *path, size_t max_bytes, json_object **object,
                               lowtri_error *error) {
    FILE *file = lowtri_open_to_read(path);
    if (!file) return refuse_errno(error);
    char *text = malloc(max_bytes + 1);
    const size_t length = text ? fread(text, 1, max_bytes + 1, file) : 0;
    const lowtri_status status = !text || ferror(file)
                                     ? refuse_errno(error)
                                     : lowtri_json_parse(text, length, max_bytes, object, error);
    free(text);
    (void)fclose(file);
    return status;
}

lowtri_status lowtri_json_write(const char *path, json_object *object, size_t max_bytes,
                                lowtri_error *error) {
    const int style =
        JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    const char *json = object ? json_object_to_json_string_ext(object, style) : NULL;
    const size_t length = json ? strlen(json) + 1 : 0;
    if (length > max_bytes)
        return REFUSE(error, "%.120s would pass %zu MiB; remove entries, or name another file",
                      path, max_bytes >> 20);
    char *text = json ? malloc(length + 1) : NULL;
    if (!text) return lowtri_fail(error, LOWTRI_OUT_OF_MEMORY, "no memory to write %.160s", path);
    (void)snprintf(text, length + 1, "%s\n", json);
    struct draft draft;
    const lowtri_status status = lowtri_write_draft(path, text, DRAFT_UNDER_LOCK, &draft, error);
    free(text);
    return status == LOWTRI_OK ? lowtri_publish_draft(&draft, error) : status;
}
