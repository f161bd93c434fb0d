/* The names, sizes and traits of the stored types. The table is in formats/meson.build. */
#ifndef LOWTRI_KERNELS_CONTRACT_FORMATS_H
#define LOWTRI_KERNELS_CONTRACT_FORMATS_H

#include <stdbool.h>

#include "kernels/contract/inline.h"
#include "kernels/contract/tables.h"
#include "lowtri.h"

enum { QUANT_BLOCK = 32 }; /* the elements in a block of any quantised format */

enum format_trait {
    FORMAT_FLOAT = 1,         /* may be Q, the output or a bias, as well as K or V */
    FORMAT_SLOW_TO_WIDEN = 2, /* so few rows make packing it pay */
    FORMAT_INT8 = 4,          /* its blocks are a scale times signed bytes */
};

/* A unit is what `element_stride` steps over: a block of a quantised format, else one element. */
struct format {
    const char *name;
    int unit_elements, unit_bytes;
    int traits;
};

#define ONE_MORE(...) +1                               /* NOLINT(bugprone-macro-parentheses) */
enum { TYPE_COUNT = 1 FOR_EACH_FORMAT_ROW(ONE_MORE) }; /* the formats, and LOWTRI_BOOL */

#define FORMAT_CASE(type, ...) \
    case type: return (struct format){__VA_ARGS__};

INLINE struct format format_of(lowtri_type type) {
    switch (type) {
        FOR_EACH_FORMAT_ROW(FORMAT_CASE)
    case LOWTRI_BOOL: break;
    }
    return (struct format){"bool", 1, 1, 0};
}

INLINE bool has_trait(lowtri_type type, enum format_trait trait) {
    return (format_of(type).traits & trait) != 0;
}

INLINE bool is_quantised(lowtri_type type) {
    return format_of(type).unit_elements == QUANT_BLOCK;
}

INLINE int64_t unit_bytes(lowtri_type type) {
    return format_of(type).unit_bytes;
}

/* A block needs only the alignment of its f16 scale. */
INLINE int64_t unit_alignment(lowtri_type type) {
    return is_quantised(type) ? 2 : unit_bytes(type);
}

INLINE int64_t units_in(lowtri_type type, int64_t elements) {
    return is_quantised(type) ? (int64_t)((uint64_t)elements / QUANT_BLOCK) : elements;
}

INLINE int64_t bytes_in(lowtri_type type, int64_t elements) {
    return units_in(type, elements) * unit_bytes(type);
}

/* Sets of types, with a bit for each. */
#define FLOAT_BIT(type, name, elements, bytes, traits) | ((traits)&FORMAT_FLOAT ? 1 << (type) : 0)
enum {
    FLOAT_TYPES = 0 FOR_EACH_FORMAT_ROW(FLOAT_BIT),
    BOOL_TYPE = 1 << LOWTRI_BOOL,
    CACHE_TYPES = (1 << TYPE_COUNT) - 1 - BOOL_TYPE,
};

struct type_names {
    const char *names[TYPE_COUNT]; /* by type; NULL for those outside the set */
};

static inline struct type_names names_of_types(int types) {
    struct type_names list;
    for (int type = 0; type < TYPE_COUNT; type++)
        list.names[type] = types >> type & 1 ? format_of((lowtri_type)type).name : NULL;
    return list;
}

#endif
