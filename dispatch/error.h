/* Failures and their messages. */
#ifndef LOWTRI_DISPATCH_ERROR_H
#define LOWTRI_DISPATCH_ERROR_H

#include <stdio.h>

#include "lowtri.h"

/* For a function whose second argument is a format. To MinGW, plain printf is Microsoft's. */
#ifdef __MINGW_PRINTF_FORMAT
#define LIKE_PRINTF __attribute__((format(__MINGW_PRINTF_FORMAT, 2, 3)))
#else
#define LIKE_PRINTF __attribute__((format(printf, 2, 3)))
#endif

LIKE_PRINTF void lowtri_describe(lowtri_error *error, const char *format, ...);

/* A macro, so that compilers and analysers see which status comes back. */
#define lowtri_fail(error, status, ...) (lowtri_describe(error, __VA_ARGS__), (status))
#define REFUSE(error, ...) lowtri_fail(error, LOWTRI_INVALID_ARGUMENT, __VA_ARGS__)

#define TRY(expression)                           \
    do {                                          \
        const lowtri_status tried = (expression); \
        if (tried != LOWTRI_OK) return tried;     \
    } while (0)

struct name_list {
    char text[160];
};

/* "a, b or c", with each name between `quote`s. Names that are NULL are left out. */
struct name_list lowtri_list_names(const char *const *names, int count, const char *quote);

#endif
