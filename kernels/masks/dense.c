#include "kernels/masks/dense.h"

#include "kernels/base/bits.h"
#include "kernels/formats/convert.h"
#include "kernels/formats/formats.h"

/* `count` is at least LANES. The last vector overlaps the one before, so as to end with the
 * entries. */
INLINE void read_bias(lowtri_type type, const char *entries, int64_t count, float hidden_at_most,
                      struct mask_word *word) {
    if (!has_trait(type, FORMAT_FLOAT)) return;
    uint64_t hidden = 0, zero = 0;
    UNROLLED for (int first = 0; first < MASK_WORD_KEYS; first += LANES) {
        const int64_t key = count == MASK_WORD_KEYS ? first : min64(first, count - LANES);
        const vec bias = load_vector(type, entries, key);
        hidden |= (uint64_t)vec_at_most(bias, vec_splat(hidden_at_most)) << key;
        zero |= (uint64_t)vec_at_most(vec_abs(bias), vec_zero()) << key;
    }
    *word = (struct mask_word){~hidden, ~hidden & ~zero};
}

struct mask_word read_mask_word(const struct dense_mask *mask, const char *row, int64_t column,
                                int64_t count) {
    const lowtri_type type = mask->entries.type;
    const char *entries = row + column * mask->entries.element_stride;
    char spare[MASK_WORD_KEYS * sizeof(float)];
    const bool is_broadcast = mask->entries.element_stride == 0;
    const bool is_copied = count < (type == LOWTRI_BOOL ? (int)MASK_WORD_KEYS : (int)LANES) ||
                           !has_contiguous_rows(&mask->entries);
    if (is_copied) {
        memset(spare, 0, sizeof spare);
        if (has_contiguous_rows(&mask->entries))
            memcpy(spare, entries, (size_t)bytes_in(type, count));
        else
            restride(spare, unit_bytes(type), entries, mask->entries.element_stride, type,
                     is_broadcast ? 1 : count);
        entries = spare;
    }

    struct mask_word word = {0};
    if (type == LOWTRI_BOOL)
        word.visible = nonzero_bytes(entries) ^ (mask->true_hides ? UINT64_MAX : 0);
    else if (is_copied || count >= MASK_WORD_KEYS)
        SPECIALISE_BY_TYPE(read_bias, type, entries, MASK_WORD_KEYS, mask->hidden_at_most, &word);
    else
        SPECIALISE_BY_TYPE(read_bias, type, entries, count, mask->hidden_at_most, &word);
    if (is_broadcast) word = (struct mask_word){-(word.visible & 1), -(word.biased & 1)};
    const uint64_t present = bits_between(0, count);
    return (struct mask_word){word.visible & present, word.biased & present};
}

void scan_mask(const struct dense_mask *mask, const char *entries, struct range columns,
               int64_t key_count, uint8_t *summary) {
    if (is_empty(columns)) return;
    columns = round_out(columns, MASK_WORD_KEYS);
    for (int64_t column = columns.begin; column < columns.end; column += MASK_WORD_KEYS) {
        const int64_t count = min64(MASK_WORD_KEYS, key_count - column);
        const struct mask_word word = read_mask_word(mask, entries, column, count);
        summary[column / MASK_WORD_KEYS] =
            (word.visible ? SOME_VISIBLE : 0) | (word.biased ? SOME_BIAS : 0) |
            (word.visible != bits_between(0, count) ? SOME_HIDDEN : 0);
    }
}
