"""Dense masks, block masks, indices and biases. Those that C can read in place are never copied."""

import math
from typing import Any

import numpy as np

from lowtri._arguments import (
    INT32_MAX,
    Fields,
    array_like,
    check_broadcast,
    int32s,
    integer,
    numbers,
    pair,
    readable,
    real,
    spread,
    unbroadcast,
)
from lowtri._batches import longest
from lowtri._dtypes import BOOL, F32, FLOATS, Array, type_code, type_name


def _check_shape(call: Fields, name: str, mask: Array, block: tuple[int, int] | None) -> None:
    target = [call["batch"], call["heads"], call["queries"], call["keys"]]
    for axis, packing in ((-2, "cu_seqlens_q"), (-1, "cu_seqlens_k")):
        if packing in call:
            target[axis] = longest(call[packing])
        if block:
            target[axis] = -(-target[axis] // block[axis])
        # Blocks may reach past the last token, and a packed batch's mask past its longest sequence.
        if (block or packing in call) and mask.ndim >= -axis:
            target[axis] = max(target[axis], mask.shape[axis])
    check_broadcast(name, mask.shape, tuple(target))


def add_booleans(call: Fields, name: str, value: Any, block: tuple[int, int] | None = None) -> None:
    mask = array_like(name, value)
    _check_shape(call, name, mask, block)
    if mask.dtype.kind != "b":
        mask = unbroadcast(mask)
        # Anything else is likely an additive mask, where zero means the opposite.
        if mask.size and (mask.dtype.kind not in "iu" or mask.min() < 0 or mask.max() > 1):
            raise TypeError(
                f"{name} must hold booleans, or the integers 0 and 1, not this "
                f"{type_name(mask.dtype)} array; an additive mask goes in bias"
            )
        mask = mask.astype(bool)
    call[name] = (mask, BOOL)


def add_block_mask(call: Fields, block_mask: Any, block_size: Any) -> None:
    if block_mask is None or block_size is None:
        raise ValueError("block_mask and block_size must be given together")
    rows, keys = (
        min(integer("block_size", side, 1, math.inf), INT32_MAX)
        for side in pair("block_size", block_size)
    )
    call["block_rows"], call["block_keys"] = rows, keys
    add_booleans(call, "block_mask", block_mask, (rows, keys))


def add_indices(call: Fields, value: Any, block: Any) -> None:
    if value is None:
        raise ValueError("index_block needs key_indices")
    indices = int32s("key_indices", value)
    # Hosts mean the first of three axes as the batch, and NumPy would take it for the heads.
    if indices.ndim not in (1, 2, 3, 4) or (indices.ndim == 3 and len(indices) != 1):
        raise ValueError(
            f"key_indices has shape {indices.shape}, not [queries, count] or "
            "[batch, heads, queries, count]; an axis of one is broadcast"
        )
    if not indices.shape[-1]:
        indices = np.full((*indices.shape[:-1], 1), -1, np.int32)
    heads, count = indices.shape[1] if indices.ndim == 4 else 1, indices.shape[-1]
    if not heads:
        raise ValueError(f"key_indices has shape {indices.shape}, with no head")
    batch = 1 if "cu_seqlens_q" in call else call["batch"]
    call["key_indices.data"] = spread(
        "key_indices", indices, (batch, heads, call["queries"], count)
    )
    call["key_indices.count"], call["key_indices.heads"] = count, heads
    call["key_indices.block_keys"] = integer("index_block", block, 1)


def _narrow(bias: Array, mask_below: float) -> Array:
    """To float32, hiding exactly the entries that are hidden in float64."""
    wide = bias.astype(np.float64)
    largest = float(np.finfo(np.float32).max)
    kept = np.where(np.isinf(wide), wide, np.clip(wide, -largest, largest))
    return np.where(wide <= mask_below, -np.inf, kept).astype(np.float32)


def add_bias(call: Fields, value: Any, mask_below: Any) -> None:
    if value is None:
        raise ValueError("mask_below needs a bias")
    bias = array_like("bias", value)
    _check_shape(call, "bias", bias, None)
    threshold = -np.inf if mask_below is None else real("mask_below", mask_below)
    if threshold != threshold:
        raise ValueError("mask_below is NaN")

    code = type_code(bias.dtype)
    if code == BOOL:
        raise TypeError("bias must hold numbers; a boolean mask goes in visible or blocked")
    if code not in FLOATS:
        call["bias"] = (_narrow(numbers("bias", unbroadcast(bias)), threshold), F32)
        return
    call["bias"] = (readable(unbroadcast(bias)) if 0 in bias.strides else readable(bias), code)
    if mask_below is not None:
        call["has_mask_below"], call["mask_below"] = 1, threshold
