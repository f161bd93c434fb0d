/* The element types, written from their definitions and sharing no code with the library. */
#ifndef LOWTRI_TESTS_ORACLE_FORMATS_H
#define LOWTRI_TESTS_ORACLE_FORMATS_H

#include <stdbool.h>

#include "lowtri.h"

enum { BLOCK = 32 };

/* The last axis of a tensor. */
struct line {
    uint8_t *data;
    int64_t stride;
    lowtri_type type;
};

/* A unit is one of ggml's blocks, or one element of any other type. */
bool is_blocked(lowtri_type type);
int64_t stored_unit_bytes(lowtri_type type);
int64_t unit_count(lowtri_type type, int64_t elements);

/* Under LOWTRI_TEST_NO_SUBNORMALS, an f16 or fp8 number that would be subnormal is stored as zero.
 * It is for qemu, whose F16C flushes them in the library's float mode, as no CPU does. */
bool leaves_out_subnormals(void);
bool is_left_out(lowtri_type type, double value);

double load(struct line line, int64_t index);
/* Rounds to nearest even, and blocks as ggml does. */
void store(struct line line, const float *values, int64_t count);
void fill(struct line line, float value, int64_t count);
void blank(struct line line, int64_t count);
double rounded(lowtri_type type, float value);

#endif
