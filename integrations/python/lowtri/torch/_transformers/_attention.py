"""The attention function of attn_implementation="lowtri"."""

import weakref
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn import Module

from lowtri.torch import _onnx
from lowtri.torch._routing import learns, obstacle
from lowtri.torch._snapshots import snapshot
from lowtri.torch._stats import hand_back
from lowtri.torch._transformers import _fallback, _own_eager, _sparse
from lowtri.torch._transformers._arguments import (
    check_others,
    is_causal_without_mask,
    refusal,
)
from lowtri.torch._transformers._fallback import Scores
from lowtri.torch._transformers._mask import Mask, warn_of_booleans
from lowtri.torch._transformers._serve import serve, serve_directly
from lowtri.torch._transformers._stand_in import exposed, intact_source
from lowtri.torch._transformers._store import Stored, as_stored

_FROM_THE_FIRST_KEY = {"causal": True, "q_offset": 0}
_WHY_NO_WEIGHTS = "output_attentions asks for weights, which lowtri never stores"
_FOR_SCORES = ("softcap", "s_aux", "sinks", "position_bias")

# Each layer's kinds of call that have passed their checks, and need no more than a mask's rules.
# With each are its rules if it has no mask.
_usual: dict[tuple[Any, ...], dict[str, Any]] = {}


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
    mask = dense = None
    if attention_mask is not None:
        mask = intact_source(attention_mask, Mask)
        if mask is None or not mask.fits(query.shape, key.shape):
            mask = dense = _plain_mask(module, attention_mask, key.shape[2])

    others = dense, scores.position_bias, scores.sinks
    reason = "onnx" if _onnx.is_exporting() else obstacle(*qkv, *others)
    if reason or weigh or query.shape[0] < key.shape[0]:
        reason = "weights" if weigh else reason or "shape"
        return _by_pytorch(exposed(qkv), mask, causal, scores, dropout, reason)

    trains = learns(*qkv, *others)
    if trains or not as_stored(key, value):  # the backward pass reads only plain rows
        key, value = exposed(key), exposed(value)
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
    return serve(query, key, value, rules, blind, scores, dropout).transpose(1, 2), None


_route_between_graphs = torch.compiler.disable(_route)  # no graph can hold a quantised cache


def _checked(
    module: Any,
    qkv: tuple[Tensor, Tensor, Tensor],
    mask: Tensor | None,
    applied: dict[str, Any],
    others: dict[str, Any],
) -> tuple[Tensor | None, bool]:
    """The mask, and whether having none means causal."""
    if applied["s_aux"] is not None and applied["sinks"] is not None:
        raise refusal(module, "it passes both `s_aux` and `sinks`")
    if qkv[0].ndim != 4:
        raise refusal(module, "its query is not [batch, heads, tokens, width]")
    if others.get("block_indices") is not None:
        mask = _sparse.by_blocks(module, qkv[0], qkv[1], mask, others)
    check_others(module, others, mask)
    if others.get("indices") is not None:
        mask = _sparse.by_indices(qkv[0], mask, others["indices"])
    masked, source = mask is not None, intact_source(mask, Mask)
    causal = False
    if not masked and qkv[0].shape[2] > 1:
        causal = is_causal_without_mask(module, applied["is_causal"])
    by_mask = source is not None and "causal" in source.rules
    _own_eager.check(module, qkv, masked, causal or by_mask, applied, others)
    return mask, causal


def attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    output_attentions: bool | None = None,
    **others: Any,
) -> tuple[Tensor, Tensor | None]:
    """Returns [batch, queries, heads, width], and the weights if they are asked for."""
    # Between a model's products the CPU's caches are cold, and each Python call here shows.
    kind: Any = None
    shape = query.shape
    if len(shape) == 4 and not (is_dynamo_compiling() or dropout or output_attentions):
        if attention_mask is None:
            source, kind = None, (bool(shape[2] > 1),)
        elif type(source := getattr(attention_mask, "source", None)) is Mask:
            kind = source.usual_kind(shape, key.shape)
    if kind:
        kind = id(module), kind, scaling is None, is_causal, *others, *map(type, others.values())
        if (rules := _usual.get(kind)) is not None:
            out = serve_directly(query, key, value, source.rules if source else rules, scaling)
            if out is not None:
                return out.transpose(1, 2), None

    qkv, for_scores = (query, key, value), {name: others.pop(name, None) for name in _FOR_SCORES}
    applied = for_scores | {"scaling": scaling, "is_causal": is_causal}
    mask, causal = _checked(module, qkv, attention_mask, applied, others)
    softcap, s_aux, sinks, position_bias = for_scores.values()
    plain = softcap is s_aux is sinks is position_bias is None and mask is attention_mask
    if kind and plain and kind not in _usual and isinstance(module, Module) and not is_compiling():
        _usual[kind] = _FROM_THE_FIRST_KEY if causal else {}
        weakref.finalize(module, _usual.pop, kind, None)

    scores = Scores(scaling, softcap, exposed(position_bias), sinks if s_aux is None else s_aux)
    stored = is_compiling() and intact_source(key, Stored) is not None
    route = _route_between_graphs if stored else _route
    return route(module, qkv, mask, causal, scores, dropout, bool(output_attentions))
