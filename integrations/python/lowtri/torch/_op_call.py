"""The arguments of lowtri.torch.attention as those of the op, in steps that compilers trace."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lowtri._arguments import pair
from lowtri._rules import Rules

_REALS = ("scale", "softcap", "mask_below")
_INTEGERS = ("global_keys", "chunk")
_FLOAT_ARRAYS = ("bias", "bias_scale", "alibi_slopes", "sinks", "k_descale", "v_descale")
_KNOWN = (*Rules.__annotations__, "attn_mask")
_ENDLESS = 2**62  # beyond every key, and within the 64 bits that an op holds


def _holds_tensors(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(_holds_tensors(each) for each in value)
    return isinstance(value, Tensor)


def _as_tensor(name: str, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, range):
        return torch.arange(value.start, value.stop, value.step, device="cpu")
    if _holds_tensors(value):  # stacking keeps their derivatives in sight of the op
        return torch.stack([_as_tensor(name, each) for each in value])
    if isinstance(value, np.ndarray):
        return torch.as_tensor(value, device="cpu")
    tensor = torch.tensor(value, device="cpu")
    # Python's floats are doubles, and lowtri.attention rounds them itself.
    if name in _FLOAT_ARRAYS and tensor.is_floating_point():
        return torch.tensor(value, dtype=torch.float64, device="cpu")
    return tensor


def _as_real(name: str, value: Any) -> Any:
    if isinstance(value, Tensor):
        raise TypeError(f"{name} must be a number, not a tensor, in code that PyTorch traces")
    return value


def _within_int64(extent: Any) -> Any:
    return extent if extent is None or extent < _ENDLESS else _ENDLESS


def _op_arguments(rules: dict[str, Any]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, value in rules.items():
        if name not in _KNOWN:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is None:
            continue
        if name == "window":
            left, right = pair(name, value)
            # An endless window is still a window, to global_keys.
            endless = left is None and right is None
            arguments["window_left"] = _ENDLESS if endless else _within_int64(left)
            arguments["window_right"] = _within_int64(right)
        elif name == "block_size":
            arguments[name] = [_within_int64(side) for side in pair(name, value)]
        elif name in _INTEGERS:
            arguments[name] = _within_int64(value)
        elif name in _REALS:
            arguments[name] = _as_real(name, value)
        elif name in ("causal", "precision") or (
            name == "q_offset" and isinstance(value, (int, torch.SymInt))
        ):
            arguments[name] = value
        else:
            arguments["q_offsets" if name == "q_offset" else name] = _as_tensor(name, value)
    return arguments


def as_an_op(
    q: Tensor,
    k: Any,
    v: Any,
    rules: dict[str, Any],
    token_major: bool,
    return_lse: bool,
    threads: int | None,
    out: Tensor | None,
) -> Any:
    op = torch.ops.lowtri.attention_with_lse if return_lse else torch.ops.lowtri.attention
    result = op(
        q,
        k if isinstance(k, Tensor) else torch.as_tensor(k),
        v if isinstance(v, Tensor) else torch.as_tensor(v),
        token_major=token_major,
        threads=threads,
        out_dtype=None if out is None else out.dtype,
        **_op_arguments(rules),
    )
    if out is None:
        return result
    values = result[0] if return_lse else result
    if out.shape != values.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, not {tuple(values.shape)}")
    out.copy_(values)
    return (out, result[1]) if return_lse else out
