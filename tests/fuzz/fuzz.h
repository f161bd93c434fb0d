/* What the fuzz targets share. */
#ifndef LOWTRI_TESTS_FUZZ_H
#define LOWTRI_TESTS_FUZZ_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

/* Unlike assert, this survives NDEBUG. */
#define REQUIRE(condition)                                                            \
    do {                                                                              \
        if (condition) break;                                                         \
        (void)fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
        abort();                                                                      \
    } while (0)

#endif
