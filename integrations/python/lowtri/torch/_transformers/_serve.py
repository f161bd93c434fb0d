"""A call that lowtri takes, from eager's terms into the kernels'."""

from typing import Any

import torch
from torch import Tensor

from lowtri import _context, _native
from lowtri.torch._attention import attend
from lowtri.torch._routing import autocast
from lowtri.torch._sdpa import _nothing_comes_between
from lowtri.torch._stats import tally
from lowtri.torch._transformers._fallback import Scores
from lowtri.torch._transformers._patterns import Rules
from lowtri.torch._transformers._store import Stored


def serve_directly(q: Tensor, k: Tensor, v: Tensor, rules: Rules, scale: Any) -> Tensor | None:
    """The usual call, with every check in C. None if it is unusual in any way."""
    if not _nothing_comes_between():
        return None
    rules = {**rules, "scale": scale}
    out: Tensor | None = _native.attend_directly(
        _context.current(), q, k, v, rules, None, False, None, True
    )
    if out is not None:
        tally.served += 1
    return out


def serve(
    q: Tensor,
    key: Any,
    value: Any,
    rules: Rules,
    blind: Tensor | None,
    scores: Scores,
    dropout: float,
) -> Tensor:
    """The result, laid out by token. Key and value are both tensors, or both Stored."""
    scale, softcap, position_bias, sinks = scores
    rules = {**rules, "scale": scale, "softcap": softcap}
    if dropout:
        rules["dropout"] = dropout
    if isinstance(key, Stored):
        (q,) = autocast(q)
        k, v = key.format.for_kernel(key.rows), value.format.for_kernel(value.rows)
        rules["k_descale"], rules["v_descale"] = key.descale, value.descale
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
        values = value.written_out() if isinstance(value, Stored) else v
        mean = values.mean(2, keepdim=True).repeat_interleave(q.shape[1] // v.shape[1], 1)
        by_token = (each.transpose(1, 2) for each in (blind, mean.to(out.dtype), out))
        out = torch.where(*by_token).contiguous().transpose(1, 2)
    return out
