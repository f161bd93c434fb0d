"""A call that lowtri takes, from eager's terms into the kernels'."""

from typing import Any

import torch
from torch import Tensor

from lowtri import _context, _native
from lowtri.torch._attention import attend
from lowtri.torch._routing import autocast, mask_rules
from lowtri.torch._sdpa import _nothing_comes_between
from lowtri.torch._stats import tally
from lowtri.torch._transformers._fallback import Scores
from lowtri.torch._transformers._mask import leaves_python
from lowtri.torch._transformers._patterns import Rules
from lowtri.torch._transformers._store import Stored

# With fewer rows, looking for hidden tiles in an additive mask costs more than it saves.
_ROWS_WORTH_SKIPPING = 32


def dense_rules(mask: Tensor, q: Tensor, k: Any) -> Rules:
    """The rules for a mask that is written out. It is the whole truth, so `causal` stays off.

    Pairs at the type's lowest value are hidden, so that their tiles are skipped. But not in a row
    that has nothing else: eager weighs all of its keys alike.
    """
    if mask.dtype == torch.bool:
        return mask_rules(mask, q, k)
    if mask.dtype == torch.float64:
        mask = mask.clamp(min=torch.finfo(torch.float32).min).float()
    few_rows = not leaves_python() and q.shape[2] < _ROWS_WORTH_SKIPPING
    if mask.ndim != 4 or mask.shape[1] > 1 or few_rows:
        return {"bias": mask}
    lowest = torch.finfo(mask.dtype).min
    sees = mask.amax(3, keepdim=True) > lowest / 2
    if (
        torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or type(mask) is not Tensor
        or not sees.all()
    ):
        return {"bias": mask.masked_fill(sees & (mask == lowest), -torch.inf)}
    return {"bias": mask, "mask_below": lowest}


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
