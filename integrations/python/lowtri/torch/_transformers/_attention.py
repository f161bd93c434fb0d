"""The attention function of attn_implementation="lowtri"."""

from typing import Any

import torch
from torch import Tensor

from lowtri.torch import _onnx
from lowtri.torch._routing import learns, obstacle
from lowtri.torch._snapshots import snapshot
from lowtri.torch._stats import hand_back
from lowtri.torch._transformers import _fallback, _own_eager
from lowtri.torch._transformers._arguments import (
    HARMLESS,
    check_others,
    is_causal_without_mask,
    refusal,
)
from lowtri.torch._transformers._fallback import Scores
from lowtri.torch._transformers._mask import Mask, warn_of_booleans
from lowtri.torch._transformers._serve import serve, serve_directly
from lowtri.torch._transformers._stand_in import exposed, intact_source
from lowtri.torch._transformers._store import Stored

_FROM_THE_FIRST_KEY = {"causal": True, "q_offset": 0}
_WHY_NO_WEIGHTS = "output_attentions asks for weights, which lowtri never stores"


def _plain_mask(module: Any, mask: Any, keys: int) -> Tensor:
    plain: Tensor = exposed(mask)
    if not isinstance(plain, Tensor) or not (
        plain.dtype == torch.bool or plain.is_floating_point()
    ):
        kind = getattr(plain, "dtype", type(plain).__name__)
        raise refusal(module, f"its mask is {kind}, which is neither boolean nor additive")
    if plain.dtype == torch.bool:
        warn_of_booleans()
    # Older models make room for later keys, and leave it to attention to cut that off.
    return plain[..., :keys] if plain.ndim == 4 and plain.shape[3] > keys else plain


def _by_pytorch(
    qkv: tuple[Tensor, ...], mask: Any, causal: bool, scores: Scores, dropout: float, reason: str
) -> tuple[Tensor, Tensor | None]:
    hand_back(reason, _WHY_NO_WEIGHTS if reason == "weights" else None)
    q, k, v = qkv
    if isinstance(mask, Mask):
        causal = mask.rules.keys() == _FROM_THE_FIRST_KEY.keys() and mask.rules["q_offset"] == 0
        mask = None if causal else mask.written_out()
    weights = None
    # PyTorch's kernel has no forward derivative, and not every ONNX exporter takes its groups.
    if reason in ("weights", "transform", "onnx"):
        mask = _fallback.causal_mask(q, k) if causal else mask
        out, weights = _fallback.unfused(q, k, v, mask, scores, dropout)
    else:
        out = _fallback.fused(q, k, v, mask, bool(causal), scores, dropout)
    return out.transpose(1, 2).contiguous(), weights


def _route(
    module: Any,
    qkv: tuple[Tensor, Tensor, Tensor],
    attention_mask: Tensor | None,
    causal: bool,
    scores: Scores,
    dropout: float,
    weigh: bool,
) -> tuple[Tensor, Tensor | None]:
    query, key, value = qkv
    k, v = intact_source(key, Stored), intact_source(value, Stored)
    if not (stored := k is not None and v is not None):
        k, v = exposed(key), exposed(value)

    mask = dense = None
    if attention_mask is not None:
        mask = intact_source(attention_mask, Mask)
        if mask is None or not mask.fits(query.shape, k.shape):
            mask = dense = _plain_mask(module, attention_mask, k.shape[2])

    tensors = (query, query, query) if stored else (query, k, v)
    others = dense, scores.position_bias, scores.sinks
    trains = learns(*tensors, *others)
    reason = obstacle(*tensors, *others) or ("gradients" if stored and trains else None)
    if _onnx.is_exporting():
        reason = "onnx"
    if reason or weigh or query.shape[0] < k.shape[0]:
        reason = "weights" if weigh else reason or "shape"
        return _by_pytorch(exposed(qkv), mask, causal, scores, dropout, reason)

    if dense is None and mask is not None and mask.blind is not None and (trains or dropout):
        dense = mask.written_out()  # eager trains on the scores of a row that sees nothing too
    if dense is not None and dense.dtype == torch.bool:
        # sdpa saves a copy for its backward pass, so callers may refill theirs.
        rules, blind = {"visible": snapshot(dense) if trains else dense}, None
    elif dense is not None:
        rules, blind = {"bias": dense}, None
    elif mask is not None:
        rules, blind = mask.rules, mask.blind
    else:
        rules, blind = _FROM_THE_FIRST_KEY if causal else {}, None
    return serve(query, k, v, rules, blind, scores, dropout).transpose(1, 2), None


_route_between_graphs = torch.compiler.disable(_route)  # no graph can hold a quantised cache


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    sinks: Tensor | None = None,
    position_bias: Tensor | None = None,
    output_attentions: bool | None = None,
    **others: Any,
) -> tuple[Tensor, Tensor | None]:
    """Returns [batch, queries, heads, width], and the weights if they are asked for."""
    if not HARMLESS.issuperset(others):
        check_others(module, others, attention_mask)
    if s_aux is not None and sinks is not None:
        raise refusal(module, "it passes both `s_aux` and `sinks`")
    if len(shape := query.shape) != 4:
        raise refusal(module, "its query is not [batch, heads, tokens, width]")
    masked, source = attention_mask is not None, intact_source(attention_mask, Mask)
    if source is not None:
        rules = source.rules
    elif not masked and shape[2] > 1 and is_causal_without_mask(module, is_causal):
        rules = _FROM_THE_FIRST_KEY
    else:
        rules = {}
    causal, qkv = "causal" in rules, (query, key, value)
    named = {"scaling": scaling, "softcap": softcap, "is_causal": is_causal, "s_aux": s_aux}
    named |= {"sinks": sinks, "position_bias": position_bias}
    _own_eager.check(module, qkv, masked, causal, named, others)

    plain = softcap is s_aux is sinks is position_bias is None and type(key) is Tensor
    if plain and not (dropout or output_attentions):
        usual = not masked or (
            source is not None and source.blind is None and source.fits(shape, key.shape)
        )
        if usual and (out := serve_directly(query, key, value, rules, scaling)) is not None:
            return out.transpose(1, 2), None

    scores = Scores(scaling, softcap, exposed(position_bias), sinks if s_aux is None else s_aux)
    stored = torch.compiler.is_compiling() and intact_source(key, Stored) is not None
    route = _route_between_graphs if stored else _route
    weigh = bool(output_attentions)
    return route(module, qkv, attention_mask, causal and not masked, scores, dropout, weigh)
