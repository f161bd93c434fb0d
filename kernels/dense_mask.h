/* Reading boolean masks and biases, a word of keys at a time. */
#ifndef LOWTRI_KERNELS_DENSE_MASK_H
#define LOWTRI_KERNELS_DENSE_MASK_H

#include "kernels/contract/job.h"
#include "kernels/widen.h"

/* Bits `begin` to `end` of a word; either may lie outside it. */
INLINE uint64_t bits_between(int64_t begin, int64_t end) {
    begin = max64(begin, 0);
    end = min64(end, WORD_KEYS);
    return begin < end ? UINT64_MAX >> (WORD_KEYS - (end - begin)) << begin : 0;
}

struct mask_word {
    uint64_t visible, biased;
};

INLINE struct mask_word read_bias_word(lowtri_type type, const char *entries, float hidden_from) {
    uint64_t hidden = 0, zero = 0;
    UNROLLED for (int key = 0; key < WORD_KEYS; key += LANES) {
        const vec bias = load_elements(type, entries + bytes_in(type, key));
        hidden |= (uint64_t)vec_at_most(bias, vec_splat(hidden_from)) << key;
        zero |= (uint64_t)vec_at_most(vec_abs(bias), vec_zero()) << key;
    }
    return (struct mask_word){~hidden, ~hidden & ~zero};
}

/* Reads `count` entries of a row from `column` on. Bits past them are clear. */
NOINLINE struct mask_word read_mask_word(const struct dense_mask *mask, const char *row,
                                         int64_t column, int64_t count) {
    const lowtri_type type = mask->entries.type;
    const char *entries = row + column * mask->entries.element_stride;
    char spare[WORD_KEYS * sizeof(float)];
    if (count < WORD_KEYS || !has_contiguous_rows(&mask->entries)) {
        memset(spare, 0, sizeof spare);
        if (has_contiguous_rows(&mask->entries))
            memcpy(spare, entries, (size_t)bytes_in(type, count));
        else
            restride(spare, unit_bytes(type), entries, mask->entries.element_stride, type, count);
        entries = spare;
    }

    struct mask_word word = {0};
    switch (type) {
    case LOWTRI_F32: word = read_bias_word(LOWTRI_F32, entries, mask->hidden_from); break;
    case LOWTRI_F16: word = read_bias_word(LOWTRI_F16, entries, mask->hidden_from); break;
    case LOWTRI_BF16: word = read_bias_word(LOWTRI_BF16, entries, mask->hidden_from); break;
    default: word.visible = nonzero_bytes(entries) ^ (mask->true_hides ? UINT64_MAX : 0); break;
    }
    const uint64_t present = bits_between(0, count);
    return (struct mask_word){word.visible & present, word.biased & present};
}

NOINLINE void scan_mask(const struct dense_mask *mask, const char *entries, int64_t key_count,
                        uint8_t *summary) {
    for (int64_t column = 0; column < key_count; column += WORD_KEYS) {
        const int64_t count = min64(WORD_KEYS, key_count - column);
        const struct mask_word word = read_mask_word(mask, entries, column, count);
        *summary++ = (word.visible ? SOME_VISIBLE : 0) | (word.biased ? SOME_BIAS : 0) |
                     (word.visible != bits_between(0, count) ? SOME_HIDDEN : 0);
    }
}

#endif
