"""A call that lowtri takes, from eager's terms into the kernels'."""

from typing import Any

import torch
from torch import Tensor, is_autocast_enabled

from lowtri import _context, _native
from lowtri._torch_internals import is_profiled
from lowtri.torch._attention import attend
from lowtri.torch._routing import autocast
from lowtri.torch._stats import tally
from lowtri.torch._switch import switch
from lowtri.torch._transformers._fallback import Scores
from lowtri.torch._transformers._patterns import Rules
from lowtri.torch._transformers._stand_in import SHORTCUTS, intact_source
from lowtri.torch._transformers._store import Stored, as_stored


def serve_directly(q: Tensor, k: Tensor, v: Tensor, rules: Rules, scale: Any) -> Tensor | None:
    """The usual call, with every check in C. None if it is unusual in any way."""
    if is_profiled() or is_autocast_enabled("cpu"):
        return None
    rules = {**rules, "scale": scale}
    if type(k) is not Tensor and (stored := as_stored(k, v)):
        k, v, rules = stored[0], stored[1], rules | stored[2]
    out: Tensor | None = _native.attend_directly(
        _context.current(), q, k, v, rules, None, False, None, True
    )
    if out is not None:
        tally.served += 1
    return out


def _serve_as_sdpa(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor | None:
    """Under activate(), a model on "sdpa" reads stored rows where they lie too."""
    if torch.compiler.is_compiling() or not switch.held or dropout_p:
        return None
    if not query.dtype == key.dtype == value.dtype:
        return None
    if query.ndim != 4 or not (enable_gqa or query.shape[1:2] == key.shape[1:2]):
        return None
    rules: Rules = {"causal": True, "q_offset": 0} if is_causal else {}
    if attn_mask is not None:
        if is_causal or attn_mask.dtype not in (torch.bool, query.dtype):
            return None
        rules["visible" if attn_mask.dtype == torch.bool else "bias"] = attn_mask
    return serve_directly(query, key, value, rules, scale)


SHORTCUTS[torch.nn.functional.scaled_dot_product_attention] = _serve_as_sdpa


def serve(
    q: Tensor,
    key: Tensor,
    value: Tensor,
    rules: Rules,
    blind: Tensor | None,
    scores: Scores,
    dropout: float,
) -> Tensor:
    """The result, laid out by token. Key and value are both plain, or both stored."""
    scale, softcap, position_bias, sinks = scores
    rules = {**rules, "scale": scale, "softcap": softcap}
    if dropout:
        rules["dropout"] = dropout
    if stored := as_stored(key, value):
        (q,), k, v, rules = autocast(q), stored[0], stored[1], rules | stored[2]
    else:
        q, k, v = autocast(q, key, value)
    if position_bias is not None and "bias" in rules:
        rules["bias"] = position_bias + rules["bias"]
    elif position_bias is not None:
        rules["bias"] = position_bias

    out: Tensor
    if sinks is None:
        out = attend(q, k, v, rules, True)
    elif sinks.ndim == 1:
        out = attend(q, k, v, rules | {"sinks": sinks}, True)
    else:  # a sink for each row takes the share that it would have had in the row's softmax
        out, lse = attend(q, k, v, rules, True, True)
        out = (out * torch.sigmoid(lse[..., None] - sinks)).to(out.dtype)

    if blind is not None and sinks is None:
        # Eager weighs all keys alike in a row that sees none, and later layers may read that row.
        values = intact_source(value, Stored).written_out() if stored else v
        mean = values.mean(2, keepdim=True).repeat_interleave(q.shape[1] // v.shape[1], 1)
        by_token = (each.transpose(1, 2) for each in (blind, mean.to(out.dtype), out))
        out = torch.where(*by_token).contiguous().transpose(1, 2)
    return out
