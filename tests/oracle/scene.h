/* The memory and the chance of one test case. */
#ifndef LOWTRI_TESTS_ORACLE_SCENE_H
#define LOWTRI_TESTS_ORACLE_SCENE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT(array) ((int64_t)(sizeof(array) / sizeof *(array)))

/* Bytes of all ones are NaN in every floating type, so a stray read shows in the result. */
enum { BLANK = 0xff };

struct scene {
    uint64_t state;
    const uint8_t *script; /* a fuzzer's bytes, which make the choices while they last */
    size_t script_bytes;
    struct buffer *buffers;
};

/* Between `low` and `high`, both included. */
int64_t choose(struct scene *scene, int64_t low, int64_t high);
bool one_in(struct scene *scene, int64_t odds);
#define PICK(scene, ...)                     \
    ((const int64_t[]){__VA_ARGS__})[choose( \
        scene, 0, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t) - 1)]

/* For data, which uses none of the script. */
uint64_t random_bits(struct scene *scene);
float random_normal(struct scene *scene);

/* Blank bytes between two guard pages, touching one of them at random. */
void *guarded(struct scene *scene, int64_t bytes);
void *guarded_copy(struct scene *scene, const void *source, int64_t bytes);
#define NEW(scene, type, count) ((type *)guarded(scene, (count) * (int64_t)sizeof(type)))
#define ARRAY(scene, type, ...) \
    ((type *)guarded_copy(scene, (const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__})))

/* Zeros that cost memory only where they are touched. */
void *sparse(struct scene *scene, int64_t bytes);

/* Whether the whole buffer that holds `address` is blank. */
bool is_blank(const struct scene *scene, const void *address);

void free_buffers(struct scene *scene);
/* `last_kept` is an earlier value of the scene's `buffers`. */
void free_buffers_after(struct scene *scene, const struct buffer *last_kept);

#endif
