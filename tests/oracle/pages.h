/* Memory by the page, so that a buffer can lie between pages that fault. */
#ifndef LOWTRI_TESTS_ORACLE_PAGES_H
#define LOWTRI_TESTS_ORACLE_PAGES_H

#include <stdbool.h>
#include <stddef.h>

size_t page_bytes(void);
/* Pages that fault when touched, or NULL. */
void *reserve_pages(size_t bytes);
/* They then read as zero, and take no memory until they are written. */
bool open_pages(void *first, size_t bytes);
void release_pages(void *reserved, size_t bytes);

#endif
