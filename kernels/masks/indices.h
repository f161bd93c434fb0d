/* Reading the bits that `key_indices` were turned into, a mask word at a time. */
#ifndef LOWTRI_KERNELS_MASKS_INDICES_H
#define LOWTRI_KERNELS_MASKS_INDICES_H

#include "kernels/base/bits.h"
#include "kernels/masks/row_set.h"

/* Bit 0 is column `first`. Only the bits of `keys`, which are not empty, mean anything. */
INLINE uint64_t index_bits(const struct job *job, const struct row *row, int64_t first,
                           struct range keys) {
    const struct index_mask *mask = &job->mask->indices;
    const struct sequence *sequence = job->sequence;
    const int64_t head = mask->bits.head_stride ? row->head / mask->head_group : 0;
    const uint64_t *words = (const uint64_t *)row_address(&mask->bits, sequence->index, head,
                                                          sequence->first_query + row->query);
    const int64_t size = mask->block_keys;
    if (size == 1) {
        const int64_t word = keys.begin / MASK_WORD_KEYS, shift = keys.begin % MASK_WORD_KEYS;
        uint64_t bits = words[word] >> shift;
        if (shift + length(keys) > MASK_WORD_KEYS)
            bits |= words[word + 1] << (MASK_WORD_KEYS - shift);
        return bits << (keys.begin - first);
    }
    uint64_t bits = 0;
    for (int64_t block = keys.begin / size; block * size < keys.end; block++) {
        if (words[block / MASK_WORD_KEYS] >> block % MASK_WORD_KEYS & 1)
            bits |= bits_between(block * size - first, (block + 1) * size - first);
    }
    return bits;
}

#endif
