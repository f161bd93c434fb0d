"""The arguments of lowtri.torch.attention as those of the op, in traceable steps, and back."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lowtri import _native
from lowtri._conversions import pair, signed_seed
from lowtri.torch import _onnx
from lowtri.torch._snapshots import snapshot

RULE_TYPES = _native.rule_types()
_ENDLESS = 2**62  # beyond every key, and within the 64 bits that an op holds


def _holds_tensors(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(_holds_tensors(each) for each in value)
    return isinstance(value, Tensor)


def _from_numpy(array: Any) -> Tensor:
    if not torch.compiler.is_dynamo_compiling():
        is_reversed = min(array.strides, default=0) < 0  # which no tensor can be
        return torch.as_tensor(array.copy() if is_reversed else array, device="cpu")
    # A compiled graph saves its inputs with no look at whose memory they have.
    shared = torch.as_tensor(array, device="cpu")
    return snapshot(shared) if torch.is_grad_enabled() else shared


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, range):
        return torch.arange(value.start, value.stop, value.step, device="cpu")
    if _holds_tensors(value):  # stacking keeps their derivatives in sight of the op
        return torch.stack([_as_tensor(each) for each in value])
    if isinstance(value, np.ndarray):
        return _from_numpy(value)
    tensor = torch.tensor(value, device="cpu")
    # Python's floats are doubles, and lowtri.attention rounds them itself.
    if tensor.is_floating_point():
        return torch.tensor(value, dtype=torch.float64, device="cpu")
    return tensor


def _as_real(name: str, value: Any) -> Any:
    if isinstance(value, Tensor):
        raise TypeError(f"{name} must be a number, not a tensor, in code that PyTorch traces")
    return value


def _within_int64(extent: Any) -> Any:
    return None if extent is None else min(extent, _ENDLESS)


def _op_arguments(rules: dict[str, Any]) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, value in rules.items():
        kind = "Tensor" if name == "attn_mask" else RULE_TYPES.get(name)
        if kind is None:
            raise TypeError(f"unexpected keyword argument {name!r}")
        if value is None:
            continue
        if name == "window":
            left, right = pair(name, value)
            # An endless window is still a window, to global_keys.
            endless = left is None and right is None
            arguments["window_left"] = _ENDLESS if endless else _within_int64(left)
            arguments["window_right"] = _within_int64(right)
        elif name == "q_offset":
            if isinstance(value, (int, torch.SymInt)):
                arguments[name] = value
            else:
                arguments["q_offsets"] = _as_tensor(value)
        elif name == "dropout_seed" and not isinstance(value, Tensor):
            arguments[name] = torch.tensor(signed_seed(value), device="cpu")
        elif kind == "int[]":
            arguments[name] = [_within_int64(side) for side in pair(name, value)]
        elif kind == "SymInt":
            arguments[name] = _within_int64(value)
        elif kind == "float":
            arguments[name] = _as_real(name, value)
        else:
            arguments[name] = _as_tensor(value) if kind == "Tensor" else value
    return arguments


def rules_of(options: dict[str, Any]) -> dict[str, Any]:
    """The keyword arguments of lowtri.attention, from those of the op."""
    rules = {name: value for name, value in options.items() if value is not None}
    for name in ("token_major", "out_dtype"):
        rules.pop(name, None)
    if "q_offsets" in rules:
        rules = dict(q_offset=rules.pop("q_offsets"), **rules)
    if "window_left" in rules or "window_right" in rules:
        rules["window"] = rules.pop("window_left", None), rules.pop("window_right", None)
    if (mask := rules.pop("attn_mask", None)) is not None:
        rules = dict(**{"visible" if mask.dtype == torch.bool else "bias": mask}, **rules)
    return rules


def as_an_op(
    q: Tensor,
    k: Any,
    v: Any,
    rules: dict[str, Any],
    out: Tensor | None,
    return_lse: bool,
    threads: int | None,
    token_major: bool,
) -> Any:
    inputs, options = (q, _as_tensor(k), _as_tensor(v)), _op_arguments(rules)
    dtype = None if out is None else out.dtype
    result: Any
    if _onnx.is_exporting():
        rows, lse = _onnx.written_out(*inputs, options)
        rows = rows.to(dtype or q.dtype)
        if token_major:
            rows = rows.transpose(1, 2).contiguous().transpose(1, 2)
        result = (rows, lse) if return_lse else rows
    else:
        op = torch.ops.lowtri.attention_with_lse if return_lse else torch.ops.lowtri.attention
        result = op(*inputs, token_major=token_major, threads=threads, out_dtype=dtype, **options)
    if out is None:
        return result
    values = result[0] if return_lse else result
    if out.shape != values.shape:
        raise ValueError(f"out has shape {tuple(out.shape)}, not {tuple(values.shape)}")
    out.copy_(values)
    return (out, result[1]) if return_lse else out
