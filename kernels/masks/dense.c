#include "kernels/masks/dense.h"

#include <math.h>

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

INLINE float limit_of(const struct dense_mask *mask, float cut) {
    return cut > mask->hidden_at_most ? cut : mask->hidden_at_most;
}

struct mask_word read_mask_word(const struct dense_mask *mask, float cut, const char *row,
                                int64_t column, int64_t count) {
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
        SPECIALISE_BY_TYPE(read_bias, type, entries, MASK_WORD_KEYS, limit_of(mask, cut), &word);
    else
        SPECIALISE_BY_TYPE(read_bias, type, entries, count, limit_of(mask, cut), &word);
    if (is_broadcast) word = (struct mask_word){-(word.visible & 1), -(word.biased & 1)};
    const uint64_t present = bits_between(0, count);
    return (struct mask_word){word.visible & present, word.biased & present};
}

/* A whole word of contiguous floats is read in line, given their type. LOWTRI_BOOL takes any. */
INLINE struct mask_word word_above(lowtri_type type, const struct dense_mask *mask, float cut,
                                   const char *row, int64_t column, int64_t count) {
    if (type == LOWTRI_BOOL) return read_mask_word(mask, cut, row, column, count);
    struct mask_word word = {0};
    read_bias(type, row + bytes_in(type, column), MASK_WORD_KEYS, limit_of(mask, cut), &word);
    return word;
}

INLINE int coverage_of(struct mask_word word, uint64_t present) {
    return (word.visible ? SOME_VISIBLE : 0) | (word.biased ? SOME_BIAS : 0) |
           (word.visible != present ? SOME_HIDDEN : 0);
}

/* Only a word with finite entries below the floor takes all three readings. */
INLINE int summarise_word(lowtri_type type, const struct dense_mask *mask, const char *row,
                          int64_t column, int64_t count) {
    const uint64_t present = bits_between(0, count);
    const struct mask_word given = word_above(type, mask, -INFINITY, row, column, count);
    const int coverage = coverage_of(given, present);
    if (!given.biased ||
        word_above(type, mask, ANCHOR_FLOOR, row, column, count).visible == given.visible)
        return coverage | coverage << WITHOUT_SENTINELS;
    const struct mask_word kept = word_above(type, mask, SENTINEL_CEILING, row, column, count);
    return coverage | (coverage_of(kept, present) | SOME_HIDDEN) << WITHOUT_SENTINELS |
           (kept.visible != given.visible ? SOME_SENTINEL : 0);
}

INLINE void scan_words(lowtri_type type, const struct dense_mask *mask, const char *entries,
                       struct range columns, uint8_t *summary) {
    if (type != LOWTRI_BOOL && !has_trait(type, FORMAT_FLOAT)) return;
    int whole_row = summary[WHOLE_ROW];
    for (int64_t column = columns.begin; column < columns.end; column += MASK_WORD_KEYS) {
        const int64_t count =
            type == LOWTRI_BOOL ? min64(MASK_WORD_KEYS, columns.end - column) : MASK_WORD_KEYS;
        const int word = summarise_word(type, mask, entries, column, count);
        summary[(uint64_t)column / MASK_WORD_KEYS] = (uint8_t)word;
        whole_row |= word;
    }
    summary[WHOLE_ROW] = (uint8_t)whole_row;
}

void scan_mask(const struct dense_mask *mask, const char *entries, struct range columns,
               int64_t key_count, uint8_t *summary) {
    if (is_empty(columns)) return;
    columns = round_out(columns, MASK_WORD_KEYS);
    columns.end = min64(columns.end, key_count);
    if (mask->entries.type != LOWTRI_BOOL && has_contiguous_rows(&mask->entries)) {
        const struct range whole = {columns.begin, round_down(columns.end, MASK_WORD_KEYS)};
        SPECIALISE_BY_TYPE(scan_words, mask->entries.type, mask, entries, whole, summary);
        columns.begin = whole.end;
    }
    scan_words(LOWTRI_BOOL, mask, entries, columns, summary);
}
