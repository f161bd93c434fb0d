"""Attention by PyTorch, with eager's meaning, for the calls that lowtri hands back."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional


class Scores(NamedTuple):
    """How scores are made, apart from the mask. Sinks are [heads] or [batch, heads, queries, 1]."""

    scale: float | None
    softcap: float | None
    position_bias: Tensor | None
    sinks: Tensor | None


def _for_each_head(q: Tensor, stored: Tensor) -> Tensor:
    group = int(q.shape[1] // stored.shape[1])
    return stored.repeat_interleave(group, 1) if group > 1 else stored


def additive(mask: Tensor | None, dtype: torch.dtype) -> Tensor | None:
    if mask is None or mask.dtype != torch.bool:
        return mask
    return torch.where(mask, mask.new_zeros((), dtype=dtype), torch.finfo(dtype).min)


def causal_mask(q: Tensor, k: Tensor, offset: int = 0) -> Tensor:
    return torch.ones(q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril(offset)


def unfused(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scores: Scores, dropout: float = 0.0
) -> tuple[Tensor, Tensor]:
    """The result and the weights, in differentiable steps."""
    scale, softcap, position_bias, sinks = scores
    score = q @ _for_each_head(q, k).transpose(2, 3)
    score = score * (q.shape[3] ** -0.5 if scale is None else scale)
    score = score.to(torch.promote_types(score.dtype, torch.float32))
    if softcap:
        score = softcap * torch.tanh(score / softcap)
    for bias in (position_bias, additive(mask, score.dtype)):
        if bias is not None:
            score = score + bias
    if sinks is not None:
        sinks = sinks.view(1, -1, 1, 1) if sinks.ndim == 1 else sinks
        score = torch.cat([score, sinks.expand(*score.shape[:3], 1)], 3)
    weights = functional.dropout(score.softmax(3)[..., : k.shape[2]].to(v.dtype), dropout)
    return weights @ _for_each_head(q, v), weights


def fused(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scores: Scores,
    dropout: float,
) -> Tensor:
    """The result, by PyTorch's own kernel as far as that goes. `causal` is for a mask of None."""
    plain = not scores.softcap and scores.sinks is None
    if causal and not (plain and scores.position_bias is None):
        mask, causal = causal_mask(q, k), False
    if not plain:
        return unfused(q, k, v, mask, scores, dropout)[0]

    if scores.position_bias is not None:
        mask = additive(mask, q.dtype)
        mask = scores.position_bias if mask is None else scores.position_bias + mask
    if mask is not None and mask.dtype not in (torch.bool, q.dtype):
        mask = mask.to(torch.promote_types(q.dtype, torch.float32))
    grouped = k.shape[1] != q.shape[1] or v.shape[1] != q.shape[1]
    out = functional.scaled_dot_product_attention(
        q, k, v, mask, dropout, causal, scale=scores.scale, enable_gqa=bool(grouped)
    )
    has_values = not (torch.compiler.is_compiling() or q.is_meta)
    if mask is None or mask.dtype == torch.bool or not (out.requires_grad and has_values):
        return out

    # The kernel's gradient is wrong for a row whose every score is lost in the mask's magnitude.
    mask = mask.expand(*mask.shape[:-2], q.shape[2], -1)
    top = mask.detach().amax(-1)
    lost = top.isfinite() & (top < torch.finfo(q.dtype).min / 2)
    rows = lost.reshape(-1, q.shape[2]).any(0).nonzero()[:, 0]
    if not len(rows):
        return out
    scores = scores._replace(position_bias=None)
    redone, _ = unfused(q[:, :, rows], k, v, mask[..., rows, :], scores, dropout)
    return out.index_copy(2, rows, redone.to(out.dtype))
