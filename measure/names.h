/* Types and precisions as users spell them. The names of types come from the table of formats. */
#ifndef LOWTRI_MEASURE_NAMES_H
#define LOWTRI_MEASURE_NAMES_H

#include "dispatch/error.h"
#include "dispatch/profile/names.h"
#include "kernels/contract/formats.h"

const char *lowtri_precision_name(lowtri_precision precision);

/* `types` is a set, such as CACHE_TYPES. */
struct name_list lowtri_list_types(int types);
struct name_list lowtri_list_precisions(void);

/* `source` is the flag that `name` came from, for the message. */
lowtri_status lowtri_read_type(const char *source, const char *name, lowtri_type *type,
                               lowtri_error *error);
lowtri_status lowtri_read_precision(const char *source, const char *name,
                                    lowtri_precision *precision, lowtri_error *error);

#endif
