#include "bench/report/masks.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "measure/command/text.h"

std::string Mask::name() const {
    static const char *const names[] = {"causal",  "window",        "prefix",
                                        "padding", "block-sparse",  "chunked",
                                        "top-k",   "shared-prefix", "none"};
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
    case MaskKind::TopK: return "causal top-k of " + plural(span, "scattered key");
    case MaskKind::SharedPrefix:
        return plural(span, "sequence") + format(" that share %g%% of their keys", 100 * share);
    case MaskKind::None: return "not causal";
    }
    return {};
}

static int64_t pages_in(const Mask &prefix, int64_t keys) {
    return static_cast<int64_t>(prefix.share * static_cast<double>(keys)) / PAGE_TOKENS;
}

double distinct_share(const Mask &prefix, int64_t keys) {
    const auto spared =
        static_cast<double>((prefix.span - 1) * pages_in(prefix, keys) * PAGE_TOKENS);
    return 1 - spared / static_cast<double>(prefix.span * keys);
}

Mask mask_of(const struct shape &shape) {
    if (shape.top_k) return {MaskKind::TopK, shape.top_k};
    if (shape.window) return {MaskKind::Window, shape.window};
    if (shape.chunk) return {MaskKind::Chunked, shape.chunk};
    return {shape.causal ? MaskKind::Causal : MaskKind::None};
}

/* A dense mask that is not causal is taken for padding, which it nearly always is. */
static bool has_mask(const call_kind &call, MaskKind kind) {
    const bool is_causal = has_call_trait(&call, CALL_CAUSAL);
    switch (kind) {
    case MaskKind::Prefix: return has_call_trait(&call, CALL_PREFIX);
    case MaskKind::BlockSparse: return has_call_trait(&call, CALL_BLOCK_MASK);
    case MaskKind::SharedPrefix: return has_call_trait(&call, CALL_SHARED_KEYS);
    case MaskKind::Padding:
        return !is_causal &&
               (has_call_trait(&call, CALL_PADDED) || call.mask_type != NO_DENSE_MASK);
    default: return false;
    }
}

std::optional<Mask> own_mask(const Subject &subject, MaskKind kind) {
    const recording *calls = subject.calls();
    const struct model &model = subject.stack();
    for (int i = 0; calls && i < calls->summary.count; i++) {
        if (has_mask(calls->summary.tallies[i].kind, kind)) return Mask{kind};
        const Mask own = mask_of(calls->shapes[i]);
        if (own.kind == kind) return own;
    }
    for (int i = 0; i < model.group_count; i++) {
        const layer &each = model.groups[i].layer;
        const bool takes_padding =
            each.role == ROLE_ENCODER && !each.fixed_keys && each.kind != LAYER_CHUNKED;
        if (kind == MaskKind::Padding && takes_padding) return Mask{kind};
        const Mask own = mask_of(lowtri_layer_shape(&model, &each, 1, 1));
        if (own.kind == kind) return own;
    }
    return {};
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

/* The cache's rows are all drawn alike, so the same memory can be read as pages. */
void MaskedCall::share_prefix(struct shape shape, const Mask &mask) {
    const int64_t sequence_pages = call.keys / PAGE_TOKENS;
    shape.batch *= sequence_pages;
    shape.keys = PAGE_TOKENS;
    const lowtri_attention paged = lowtri_shape_call(&shape);
    const void *keys = call.k.data, *values = call.v.data;
    call.k = paged.k;
    call.v = paged.v;
    call.k.data = keys;
    call.v.data = values;

    own_pages_.resize(shape.batch);
    std::iota(own_pages_.begin(), own_pages_.end(), 0);
    shared_pages_ = own_pages_;
    call.pages = {shared_pages_.data(), sequence_pages, PAGE_TOKENS, shape.batch};
    prefix_pages_ = pages_in(mask, call.keys);
    move_prefix();
}

void MaskedCall::move_prefix() {
    prefix_owner_ = (prefix_owner_ + 1) % call.batch;
    for (int64_t sequence = 0; sequence < call.batch; sequence++)
        std::copy_n(own_pages_.data() + prefix_owner_ * call.pages.stride, prefix_pages_,
                    shared_pages_.data() + sequence * call.pages.stride);
}

MaskedCall::MaskedCall(const lowtri_attention &full, struct shape shape, const Mask &mask)
    : call(full) {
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
    case MaskKind::TopK:
        shape.causal = true;
        shape.top_k = mask.span;
        indices_.resize(shape.batch * shape.queries * picks_in_a_row(&shape));
        call.key_indices = lowtri_pick_keys(&shape, indices_.data());
        break;
    case MaskKind::SharedPrefix: share_prefix(shape, mask); break;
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

lowtri_attention MaskedCall::private_call() const {
    lowtri_attention unshared = call;
    unshared.pages.table = own_pages_.data();
    return unshared;
}
