#include "measure/flags.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "dispatch/error.h"
#include "measure/names.h"

enum { USUAL_WIDTH = 128 };

static const struct {
    const char *name, *value;
} spellings[SHAPE_FLAG_COUNT] = {
    [FLAG_CALLS] = {"--calls", "PATH"},
    [FLAG_MODEL] = {"--model", "PATH"},
    [FLAG_HEADS] = {"--heads", "N"},
    [FLAG_KV_HEADS] = {"--kv-heads", "N"},
    [FLAG_WIDTH] = {"--width", "N"},
    [FLAG_VALUE_WIDTH] = {"--value-width", "N"},
    [FLAG_TYPE] = {"--type", "TYPE"},
    [FLAG_KV_TYPE] = {"--kv-type", "TYPE"},
    [FLAG_PRECISION] = {"--precision", "MODE"},
};

struct flag_help lowtri_shape_flag_help(enum shape_flag flag, struct usual_heads usual) {
    struct flag_help help = {spellings[flag].name, spellings[flag].value, ""};
#define SAY(...) (void)snprintf(help.text, sizeof help.text, __VA_ARGS__)
    switch (flag) {
    case FLAG_CALLS: SAY("The calls that a program made under LOWTRI_RECORD=PATH"); break;
    case FLAG_MODEL:
        SAY("A Hugging Face config.json or its folder, for the heads and widths");
        break;
    case FLAG_HEADS: SAY("Query heads (%d)", usual.heads); break;
    case FLAG_KV_HEADS: SAY("KV heads (%d; with --heads, as many)", usual.kv_heads); break;
    case FLAG_WIDTH: SAY("Head width (%d)", USUAL_WIDTH); break;
    case FLAG_VALUE_WIDTH: SAY("Width of V (--width)"); break;
    case FLAG_TYPE: SAY("Of the queries: %s", lowtri_list_types(FLOAT_TYPES).text); break;
    case FLAG_KV_TYPE: SAY("Of K and V: %s (--type)", lowtri_list_types(CACHE_TYPES).text); break;
    case FLAG_PRECISION: SAY("Of the products: %s", lowtri_list_precisions().text); break;
    case SHAPE_FLAG_COUNT: break;
    }
#undef SAY
    return help;
}

lowtri_status lowtri_read_count(const char *name, const char *text, int64_t most, int64_t *count,
                                lowtri_error *error) {
    char *rest = NULL;
    *count = strtoimax(text, &rest, 10);
    if (!rest[strspn(rest, " \t\r\n")] && 1 <= *count && *count <= most) return LOWTRI_OK;
    return REFUSE(error, "%s is \"%.64s\"; expected a whole number from 1 to %" PRId64, name, text,
                  most);
}

lowtri_status lowtri_read_path(const char *name, const char *text, const char **path,
                               lowtri_error *error) {
    *path = text;
    return *text ? LOWTRI_OK : REFUSE(error, "%s is empty; expected a path", name);
}

lowtri_status lowtri_read_shape_flag(struct shape_flags *flags, enum shape_flag flag,
                                     const char *text, lowtri_error *error) {
    const char *name = spellings[flag].name;
    flags->is_given[flag] = true;
    switch (flag) {
    case FLAG_CALLS: return lowtri_read_path(name, text, &flags->calls_path, error);
    case FLAG_MODEL: return lowtri_read_path(name, text, &flags->model_path, error);
    case FLAG_HEADS: return lowtri_read_count(name, text, INT32_MAX, &flags->heads, error);
    case FLAG_KV_HEADS: return lowtri_read_count(name, text, INT32_MAX, &flags->kv_heads, error);
    case FLAG_WIDTH: return lowtri_read_count(name, text, LOWTRI_MAX_WIDTH, &flags->width, error);
    case FLAG_VALUE_WIDTH:
        return lowtri_read_count(name, text, LOWTRI_MAX_WIDTH, &flags->value_width, error);
    case FLAG_TYPE: return lowtri_read_type(name, text, &flags->query_type, error);
    case FLAG_KV_TYPE: return lowtri_read_type(name, text, &flags->key_type, error);
    case FLAG_PRECISION: return lowtri_read_precision(name, text, &flags->precision, error);
    case SHAPE_FLAG_COUNT: break;
    }
    return LOWTRI_OK;
}

/* The name of the first of the heads and widths that was given, or NULL. */
static const char *first_extent(const struct shape_flags *flags) {
    for (int flag = FLAG_HEADS; flag <= FLAG_VALUE_WIDTH; flag++)
        if (flags->is_given[flag]) return spellings[flag].name;
    return NULL;
}

bool lowtri_flags_give_extents(const struct shape_flags *flags) {
    return flags->model_path || first_extent(flags);
}

lowtri_status lowtri_flags_calls(const struct shape_flags *flags, struct recording *recording,
                                 lowtri_error *error) {
    if (lowtri_flags_give_extents(flags))
        return REFUSE(error, "--calls excludes %s: it gives the heads and widths",
                      flags->model_path ? "--model" : first_extent(flags));
    TRY(lowtri_read_recording(flags->calls_path, recording, error));
    for (int i = 0; i < recording->summary.count; i++) {
        lowtri_apply_type_flags(flags, &recording->shapes[i]);
        TRY(lowtri_shape_validate(&recording->shapes[i], error));
    }
    return LOWTRI_OK;
}

lowtri_status lowtri_flags_model(const struct shape_flags *flags, struct usual_heads usual,
                                 struct model *model, lowtri_error *error) {
    if (flags->model_path && first_extent(flags))
        return REFUSE(
            error, "--model excludes %s: it gives the heads and widths, so leave their flags out",
            first_extent(flags));
    if (flags->model_path) return lowtri_model_read(flags->model_path, model, error);
    struct layer layer = {
        .heads = flags->heads ? flags->heads : usual.heads,
        .kv_heads = flags->heads ? flags->heads : usual.kv_heads,
        .width = flags->width ? flags->width : USUAL_WIDTH,
    };
    if (flags->kv_heads) layer.kv_heads = flags->kv_heads;
    layer.value_width = flags->value_width ? flags->value_width : layer.width;
    *model = (struct model){.group_count = 1, .groups = {{layer, 1}}};
    return LOWTRI_OK;
}

void lowtri_apply_type_flags(const struct shape_flags *flags, struct shape *shape) {
    if (flags->is_given[FLAG_TYPE]) set_cache_type(shape, shape->query_type = flags->query_type);
    if (flags->is_given[FLAG_KV_TYPE]) set_cache_type(shape, flags->key_type);
    if (flags->is_given[FLAG_PRECISION]) shape->precision = flags->precision;
}
