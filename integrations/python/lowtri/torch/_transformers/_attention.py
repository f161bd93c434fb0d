"""The attention function of attn_implementation="lowtri"."""

from typing import Any

import torch
from torch import Tensor

from lowtri.torch._routing import obstacle
from lowtri.torch._stats import hand_back
from lowtri.torch._transformers import _fallback, _own_eager
from lowtri.torch._transformers._arguments import (
    HARMLESS,
    check_others,
    is_causal_without_mask,
    refusal,
)
from lowtri.torch._transformers._fallback import Scores
from lowtri.torch._transformers._mask import Mask
from lowtri.torch._transformers._serve import dense_rules, serve
from lowtri.torch._transformers._stand_in import exposed, intact_source
from lowtri.torch._transformers._store import Stored

_FROM_THE_FIRST_KEY = {"causal": True, "q_offset": 0}


def _plain_mask(module: Any, mask: Any, keys: int) -> Tensor:
    plain: Tensor = exposed(mask)
    if not isinstance(plain, Tensor) or not (
        plain.dtype == torch.bool or plain.is_floating_point()
    ):
        kind = getattr(plain, "dtype", type(plain).__name__)
        raise refusal(module, f"its mask is {kind}, which is neither boolean nor additive")
    # Older models make room for later keys, and leave it to attention to cut that off.
    return plain[..., :keys] if plain.ndim == 4 and plain.shape[3] > keys else plain


def _by_pytorch(
    qkv: tuple[Tensor, ...], mask: Any, causal: bool, scores: Scores, dropout: float, weigh: bool
) -> tuple[Tensor, Tensor | None]:
    q, k, v = qkv
    if isinstance(mask, Mask):
        causal = not weigh and mask.rules.keys() == _FROM_THE_FIRST_KEY.keys()
        causal = bool(causal and mask.rules["q_offset"] == 0)
        mask = None if causal else mask.written_out()
    if weigh:
        mask = _fallback.causal_mask(q, k) if causal else mask
        out, weights = _fallback.unfused(q, k, v, mask, scores, dropout)
    else:
        out, weights = _fallback.fused(q, k, v, mask, causal, scores, dropout), None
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
    (batch, _, queries, _), (k_batch, _, keys, _) = query.shape, k.shape

    mask = dense = None
    if attention_mask is not None:
        mask = intact_source(attention_mask, Mask)
        if mask is None or mask.shape != (batch, 1, queries, keys):
            mask = dense = _plain_mask(module, attention_mask, keys)

    tensors = (query, query, query) if stored else (query, k, v)
    reason = obstacle(*tensors, dense, scores.position_bias, scores.sinks, dropout=dropout)
    if reason or weigh or batch < k_batch:
        if weigh:
            hand_back("weights", "output_attentions asks for weights, which lowtri never stores")
        else:
            hand_back(reason or "shape")
        return _by_pytorch(exposed(qkv), mask, causal, scores, dropout, weigh)

    if dense is not None:
        rules, blind = dense_rules(dense, query, k), None
    elif mask is not None:
        rules, blind = mask.rules, mask.blind
    else:
        rules, blind = _FROM_THE_FIRST_KEY if causal else {}, None
    return serve(query, k, v, rules, blind, scores).transpose(1, 2), None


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
    masked = attention_mask is not None
    if not HARMLESS.issuperset(others):
        check_others(module, others, attention_mask)
    if s_aux is not None and sinks is not None:
        raise refusal(module, "it passes both `s_aux` and `sinks`")
    if query.ndim != 4:
        raise refusal(module, "its query is not [batch, heads, tokens, width]")
    causal = not masked and query.shape[2] > 1 and is_causal_without_mask(module, is_causal)
    if position_bias is not None:
        position_bias = exposed(position_bias)
    scores = Scores(scaling, softcap, position_bias, sinks if s_aux is None else s_aux)

    qkv, compiling = (query, key, value), torch.compiler.is_compiling()
    if not compiling and _own_eager.is_unchecked(module):
        named = {"softcap": softcap, "s_aux": s_aux, "sinks": sinks, "is_causal": is_causal}
        given = others | {name: each for name, each in named.items() if each is not None}
        _own_eager.check(module, qkv, masked, causal, scores, given)

    route = _route_between_graphs if compiling and intact_source(key, Stored) is not None else _route
    return route(module, qkv, attention_mask, causal, scores, dropout, bool(output_attentions))
