#include "bench/report/masks.h"

#include <algorithm>
#include <cmath>

#include "bench/report/text.h"

std::string Mask::name() const {
    static const char *const names[] = {"causal",       "window",  "prefix", "padding",
                                        "block-sparse", "chunked", "none"};
    return names[static_cast<int>(kind)];
}

std::string Mask::description() const {
    switch (kind) {
    case MaskKind::Causal: return "causal";
    case MaskKind::Window: return "causal window of " + plural(span, "key");
    case MaskKind::Prefix: return format("prefix-LM with a %g%% prefix", 100 * share);
    case MaskKind::Padding: return format("%g%% key padding", 100 * share);
    case MaskKind::BlockSparse:
        return format("block-sparse, %g%% of %lld-token blocks and the diagonal", 100 * share,
                      static_cast<long long>(span));
    case MaskKind::Chunked: return "causal chunks of " + plural(span, "token");
    case MaskKind::None: return "not causal";
    }
    return {};
}

Mask mask_of(const struct shape &shape) {
    if (shape.window) return {MaskKind::Window, shape.window};
    if (shape.chunk) return {MaskKind::Chunked, shape.chunk};
    return {shape.causal ? MaskKind::Causal : MaskKind::None};
}

void MaskedCall::show_random_blocks(const Mask &mask) {
    const int64_t side = (call.keys + mask.span - 1) / mask.span;
    uint64_t state = 1;
    blocks_.resize(side * side);
    for (int64_t block = 0; block < side * side; block++) {
        const bool is_drawn = std::ldexp(next_random(&state), -64) < mask.share;
        blocks_[block] = is_drawn || block / side == block % side;
    }
    call.block_mask = {blocks_.data(), LOWTRI_BOOL, LOWTRI_STRIDED, 0, 0, side, 1};
    call.block_rows = call.block_keys = static_cast<int32_t>(mask.span);
}

MaskedCall::MaskedCall(const lowtri_attention &full, const Mask &mask) : call(full) {
    const auto share_of_keys = static_cast<int32_t>(mask.share * static_cast<double>(call.keys));
    call.causal = mask.is_causal();
    switch (mask.kind) {
    case MaskKind::None:
    case MaskKind::Causal: break;
    case MaskKind::Window:
        call.has_window_left = true;
        call.window_left = static_cast<int32_t>(mask.span - 1);
        break;
    case MaskKind::Prefix:
        lengths_.assign(call.batch, share_of_keys);
        call.prefix_lens = lengths_.data();
        break;
    case MaskKind::Padding:
        lengths_.assign(call.batch, std::max<int32_t>(call.keys - share_of_keys, 1));
        call.key_ends = lengths_.data();
        unpadded_.assign(lengths_.front(), true);
        unpadded_.resize(call.keys);
        break;
    case MaskKind::BlockSparse: show_random_blocks(mask); break;
    case MaskKind::Chunked: call.chunk = static_cast<int32_t>(mask.span); break;
    }
}

lowtri_attention MaskedCall::dense_call() const {
    lowtri_attention dense = call;
    if (call.key_ends) {
        dense.key_ends = nullptr;
        dense.visible = {unpadded_.data(), LOWTRI_BOOL, LOWTRI_STRIDED, 0, 0, 0, 1};
    }
    return dense;
}
