/* The flags that describe a shape, which lowtri-tune and lowtri-report share. Each tool splits its
 * own command line, and hands over the text of these. */
#ifndef LOWTRI_MEASURE_FLAGS_H
#define LOWTRI_MEASURE_FLAGS_H

#include "dispatch/error.h"
#include "measure/model.h"
#include "measure/recording.h"

enum shape_flag {
    FLAG_CALLS,
    FLAG_MODEL,
    FLAG_HEADS,
    FLAG_KV_HEADS,
    FLAG_WIDTH,
    FLAG_VALUE_WIDTH,
    FLAG_TYPE,
    FLAG_KV_TYPE,
    FLAG_PRECISION,
    SHAPE_FLAG_COUNT,
};

struct flag_help {
    const char *name;  /* with its dashes */
    const char *value; /* a word for what it takes, or NULL if it takes nothing */
    char text[64 + sizeof(struct name_list)];
};

/* The heads of a shape whose flags give none. The two tools differ in this. */
struct usual_heads {
    int heads, kv_heads;
};

struct flag_help lowtri_shape_flag_help(enum shape_flag flag, struct usual_heads usual);

/* Starts as zero. */
struct shape_flags {
    bool is_given[SHAPE_FLAG_COUNT];
    const char *calls_path, *model_path;
    int64_t heads, kv_heads, width, value_width;
    lowtri_type query_type, key_type;
    lowtri_precision precision;
};

/* `text` must outlive `flags`. */
lowtri_status lowtri_read_shape_flag(struct shape_flags *flags, enum shape_flag flag,
                                     const char *text, lowtri_error *error);

/* Whether a model, heads or widths were given, and not only types. */
bool lowtri_flags_give_extents(const struct shape_flags *flags);

/* Reads --calls, and applies the type flags to its shapes. */
lowtri_status lowtri_flags_calls(const struct shape_flags *flags, struct recording *recording,
                                 lowtri_error *error);

/* Reads --model, or makes a model of one layer from the heads and widths. */
lowtri_status lowtri_flags_model(const struct shape_flags *flags, struct usual_heads usual,
                                 struct model *model, lowtri_error *error);

/* Overrules the shape's types and precision with those that were given. */
void lowtri_apply_type_flags(const struct shape_flags *flags, struct shape *shape);

/* For the tools' other flags. `name` is for the message. */
lowtri_status lowtri_read_count(const char *name, const char *text, int64_t most, int64_t *count,
                                lowtri_error *error);
lowtri_status lowtri_read_path(const char *name, const char *text, const char **path,
                               lowtri_error *error);

#endif
