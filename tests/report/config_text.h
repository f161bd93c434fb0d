/* A model's config from memory, where the tools read a file. */
#ifndef LOWTRI_TESTS_REPORT_CONFIG_TEXT_H
#define LOWTRI_TESTS_REPORT_CONFIG_TEXT_H

#include "measure/config/model.h"

static inline lowtri_status parse_config(const char *text, size_t length, struct model *model,
                                         lowtri_error *error) {
    json_object *root = NULL;
    lowtri_status status = lowtri_json_parse(text, length, MAX_CONFIG_BYTES, &root, error);
    if (status == LOWTRI_OK) status = lowtri_model_read(root, model, error);
    json_object_put(root);
    return status;
}

#endif
