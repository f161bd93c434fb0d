/* Checking the per-sequence arrays of a call: lengths, packing and pages. */
#ifndef LOWTRI_DISPATCH_VALIDATE_LENGTHS_H
#define LOWTRI_DISPATCH_VALIDATE_LENGTHS_H

#include "dispatch/validate/tensor.h"

/* Each of these passes an array that is absent. */
lowtri_status lowtri_check_entry(const char *name, const int32_t *values, int64_t sequence,
                                 int64_t least, int64_t most, lowtri_error *error);
lowtri_status lowtri_check_cumulative(const char *name, const int32_t *starts, int64_t batch,
                                      int64_t total, lowtri_error *error);

/* Checks the sizes, fills in the stride and lists the table. `cache` enters with the extents of an
 * unpaged cache, and leaves with those of the tensor. */
lowtri_status lowtri_add_pages(struct operands *operands, lowtri_pages *pages,
                               struct extents *cache, lowtri_error *error);

/* Checks the pages that hold `columns` of one sequence. */
lowtri_status lowtri_check_page_numbers(const lowtri_pages *pages, int64_t sequence,
                                        struct range columns, lowtri_error *error);

/* The index of the first value that is not `allowed`, or else `count`. */
int64_t lowtri_first_outside(const int32_t *values, int64_t count, struct range allowed);

#endif
