/* The masks that the report measures. */
#pragma once

#include <vector>

#include "bench/report/library.h"

enum class MaskKind { Causal, Window, Prefix, Padding, BlockSparse, Chunked, None };

struct Mask {
    MaskKind kind = MaskKind::Causal;
    int64_t span = 0; /* the keys of a window, or the tokens of a chunk or block */
    double share = 0; /* of the tokens in the prefix or the padding, or of the blocks visible */

    bool is_causal() const {
        return kind != MaskKind::Padding && kind != MaskKind::BlockSparse && kind != MaskKind::None;
    }
    std::string name() const;
    std::string description() const;
};

/* The narrowest of the shape's own rules. */
Mask mask_of(const struct shape &shape);

/* A call with a mask applied, and the arrays that it then points to. */
class MaskedCall {
public:
    /* `full` has no visibility rule. */
    MaskedCall(const lowtri_attention &full, const Mask &mask);
    MaskedCall(const MaskedCall &) = delete;
    MaskedCall &operator=(const MaskedCall &) = delete;

    /* The same mask for the dense baseline. Keys past `key_ends` are no part of a sequence, so
     * nothing would compute them: padding is spelled out key by key. */
    lowtri_attention dense_call() const;

    lowtri_attention call;

private:
    void show_random_blocks(const Mask &mask);

    std::vector<int32_t> lengths_;
    std::vector<uint8_t> blocks_, unpadded_;
};
