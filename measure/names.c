#include "measure/names.h"

#include <string.h>

const char *lowtri_precision_name(lowtri_precision precision) {
    return lowtri_precision_names[precision];
}

struct name_list lowtri_list_types(int types) {
    return lowtri_list_names(names_of_types(types).names, TYPE_COUNT, "");
}

struct name_list lowtri_list_precisions(void) {
    return lowtri_list_names(lowtri_precision_names, PRECISION_COUNT, "");
}

static lowtri_status choose(const char *source, const char *name, const char *const *names,
                            int count, int *chosen, lowtri_error *error) {
    for (*chosen = 0; *chosen < count; ++*chosen)
        if (names[*chosen] && strcmp(name, names[*chosen]) == 0) return LOWTRI_OK;
    return REFUSE(error, "%s is \"%.64s\"; expected %s", source, name,
                  lowtri_list_names(names, count, "").text);
}

lowtri_status lowtri_read_type(const char *source, const char *name, lowtri_type *type,
                               lowtri_error *error) {
    int chosen = 0;
    TRY(choose(source, name, names_of_types(CACHE_TYPES).names, TYPE_COUNT, &chosen, error));
    *type = (lowtri_type)chosen;
    return LOWTRI_OK;
}

lowtri_status lowtri_read_precision(const char *source, const char *name,
                                    lowtri_precision *precision, lowtri_error *error) {
    int chosen = 0;
    TRY(choose(source, name, lowtri_precision_names, PRECISION_COUNT, &chosen, error));
    *precision = (lowtri_precision)chosen;
    return LOWTRI_OK;
}
