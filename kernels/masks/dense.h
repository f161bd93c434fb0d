/* Reading boolean masks and biases, a mask word at a time. */
#ifndef LOWTRI_KERNELS_MASKS_DENSE_H
#define LOWTRI_KERNELS_MASKS_DENSE_H

#include "kernels/base/linkage.h"
#include "kernels/contract/views.h"

/* What a rule says of some pairs. A flag may be set in doubt, but is never missing. */
enum coverage {
    SOME_VISIBLE = 1,
    SOME_HIDDEN = 2,
    SOME_BIAS = 4, /* a visible entry is not zero */
};

/* A sentinel is a finite bias that is meant to hide its key: the ceiling is above -10000 as any
 * type rounds it. A summary gives a word's coverage twice: as the mask has it, and in the bits
 * above for any cut from the ceiling to the floor. */
enum {
    SENTINEL_CEILING = -8192,
    ANCHOR_FLOOR = -1024,
    WITHOUT_SENTINELS = 3, /* the shift to the second coverage */
    SOME_SENTINEL = 1 << 2 * WITHOUT_SENTINELS,
};

/* A bit for each key. */
struct mask_word {
    uint64_t visible, biased;
};

/* Reads `count` entries of a row from `column` on. Bits past them are clear, and so are
 * those of a bias that is at most `cut`. */
struct mask_word read_mask_word(const struct dense_mask *mask, float cut, const char *row,
                                int64_t column, int64_t count) PER_SIMD(read_mask_word);

/* Writes the summary of each mask word that holds any of `columns`, in a row of `key_count`. */
void scan_mask(const struct dense_mask *mask, const char *entries, struct range columns,
               int64_t key_count, uint8_t *summary) PER_SIMD(scan_mask);

#endif
