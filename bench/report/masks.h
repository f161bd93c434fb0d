/* The masks that the report measures. */
#pragma once

#include "measure/command/subject.h"

enum class MaskKind {
    Causal,
    Window,
    Prefix,
    Padding,
    BlockSparse,
    Chunked,
    TopK,
    SharedPrefix,
    None
};

struct Mask {
    MaskKind kind = MaskKind::Causal;
    /* The keys of a window or a pick, the tokens of a chunk or block, or the sequences that share.
     */
    int64_t span = 0;
    double share = 0; /* of the tokens in a prefix or the padding, or of the blocks visible */

    bool is_causal() const {
        return kind != MaskKind::Padding && kind != MaskKind::BlockSparse && kind != MaskKind::None;
    }
    std::string name() const;
    std::string description() const;
};

/* A shared prefix lies in a paged cache, and is whole pages long. */
constexpr int64_t PAGE_TOKENS = 16;

/* Of the K and V of all the sequences, the share that is left when they share that prefix. */
double distinct_share(const Mask &prefix, int64_t keys);

/* The narrowest of the shape's own rules. */
Mask mask_of(const struct shape &shape);

/* The subject's own mask of that kind, with the span of a window, chunk or pick. */
std::optional<Mask> own_mask(const Subject &subject, MaskKind kind);

/* A call with a mask applied, and the arrays that it then points to. */
class MaskedCall {
public:
    /* `full` is a call of that shape, which has no visibility rule. */
    MaskedCall(const lowtri_attention &full, struct shape shape, const Mask &mask);
    MaskedCall(const MaskedCall &) = delete;
    MaskedCall &operator=(const MaskedCall &) = delete;

    /* The same mask for the dense baseline. Keys past `key_ends` are no part of a sequence, so
     * nothing would compute them: padding is spelled out key by key. */
    lowtri_attention dense_call() const;

    /* For a shared prefix: the same step, with pages of its own for every sequence. */
    lowtri_attention private_call() const;

    /* Makes another sequence's pages the shared prefix, so that no CPU cache holds it. */
    void move_prefix();

    lowtri_attention call;

private:
    void show_random_blocks(const Mask &mask);
    void share_prefix(struct shape shape, const Mask &mask);

    std::vector<int32_t> lengths_, indices_, own_pages_, shared_pages_;
    int64_t prefix_pages_ = 0, prefix_owner_ = 0;
    std::vector<uint8_t> blocks_, unpadded_;
};
