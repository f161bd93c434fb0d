"""Turns unusual arguments into forms that the extension reads in place, or says what is wrong.

The extension calls these functions by name. Shapes that it passes are those that the call needs.
"""

import math
import operator
from typing import Any

import numpy as np

from lowtri import _tensors
from lowtri._dtypes import (
    BLOCKS,
    DTYPES,
    FLOATS,
    NAMES,
    STORED,
    Array,
    needs_widening,
    type_code,
    type_name,
    widen,
)

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
MAX_THREADS = 4096
MAX_WIDTH = 1024

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)

# ---- Numbers


def flag(name: str, value: Any) -> bool:
    if np.ndim(value) or value not in (0, 1):
        raise TypeError(f"{name} must be True or False, not {type(value).__name__}")
    return bool(value)


def integer(name: str, value: Any, lowest: float = INT32_MIN, highest: float = INT32_MAX) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if not lowest <= number <= highest:
        bounds = f"below {lowest}" if highest == math.inf else f"outside {lowest} to {highest}"
        raise ValueError(f"{name} is {number}, {bounds}")
    return number


def real(name: str, value: Any) -> float:
    number = numbers(name, value)
    if number.size != 1:
        raise TypeError(f"{name} must be one number, not an array of shape {number.shape}")
    return float(number.item())


def pair(name: str, value: Any) -> tuple[Any, Any]:
    try:
        first, second = value
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be a pair, not {value!r}") from None
    return first, second


def signed_seed(seed: Any) -> int:
    """The same 64 bits, as an int64."""
    return (integer("dropout_seed", seed, -(2**63), 2**64 - 1) + 2**63) % 2**64 - 2**63


def extent(name: str, value: Any, freely_placed: bool = False) -> int:
    """INT32_MAX tokens are as good as any more, unless offsets or positions reach further."""
    return min(integer(name, value, 1, INT32_MAX if freely_placed else math.inf), INT32_MAX)


def block_size(value: Any) -> tuple[int, ...]:
    return tuple(extent("block_size", side) for side in pair("block_size", value))


def window(value: Any, freely_placed: bool) -> tuple[int | None, ...]:
    """None for a side that can hide no key."""
    beyond_every_key = 2**34 if freely_placed else INT32_MAX

    def reach(side: Any) -> int | None:
        if side is None or (isinstance(side, float) and side == math.inf):
            return None
        keys = integer("window", side, -math.inf, math.inf)
        if keys < 0:
            raise ValueError(f"window has a negative side, {keys}; an endless side is None")
        return integer("window", keys, 0) if keys < beyond_every_key else None

    return tuple(map(reach, pair("window", value)))


# ---- Arrays with any strides


def shape_of(value: Any) -> tuple[int, ...]:
    return tuple(np.shape(value))


def array_like(name: str, value: Any) -> Array:
    if type(value) is np.ndarray:
        return value
    if _tensors.is_tensor(value):
        return _tensors.as_array(name, value)
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be lost")
    if isinstance(value, list | tuple):
        _tensors.check_listed(name, value)
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} is not an array: {error}") from None


def numbers(name: str, value: Any) -> Array:
    """An array of real numbers, in a type that NumPy can compute with."""
    array = array_like(name, value)
    if needs_widening(array.dtype) and type_code(array.dtype) not in BLOCKS:
        return widen(array)
    if array.dtype.kind not in "fiu":
        raise TypeError(f"{name} must hold numbers, not {type_name(array.dtype)}")
    return array


def _unbroadcast(array: Array) -> Array:
    """Shrinks broadcast axes to one entry, so that a copy does not write them out."""
    return array[(..., *(slice(None if stride else 1) for stride in array.strides))]


def readable(name: str, value: Any) -> Array:
    """With our spelling of its type. A misaligned or byte-swapped one gives a read-only copy."""
    array = array_like(name, value)
    if not (array.flags.aligned and array.dtype.isnative):
        copy = _unbroadcast(array).astype(array.dtype.newbyteorder("="))
        array = np.broadcast_to(copy, array.shape)
    code = type_code(array.dtype)
    return array if code is None else array.view(DTYPES[code])


def rows(name: str, value: Any, is_stored: bool, is_written: bool) -> Array:
    """Queries, keys, values or their like."""
    if not (isinstance(value, np.ndarray) or _tensors.is_tensor(value)):
        raise TypeError(f"{name} must be a NumPy array or torch tensor, not {type(value).__name__}")
    array, types = readable(name, value), STORED if is_stored else FLOATS
    if type_code(array.dtype) not in types:
        allowed = ", ".join(NAMES[each] for each in types)
        raise TypeError(f"{name} is {type_name(array.dtype)}, but must be one of {allowed}")
    if is_written or not array.ndim or array.strides[-1]:
        return array
    # The library refuses a broadcast last axis, but takes the others.
    return np.broadcast_to(_unbroadcast(array).repeat(array.shape[-1], -1), array.shape)


def booleans(name: str, value: Any) -> Array:
    mask = _unbroadcast(array_like(name, value))
    # Anything else is likely an additive mask, where zero means the opposite.
    if mask.size and (mask.dtype.kind not in "iu" or mask.min() < 0 or mask.max() > 1):
        raise TypeError(
            f"{name} must hold booleans, or the integers 0 and 1, not this "
            f"{type_name(mask.dtype)} array; an additive mask goes in bias"
        )
    return mask.astype(bool)


def narrow_bias(value: Any, mask_below: Any) -> Array:
    """To float32, hiding exactly the entries that are hidden in float64."""
    bias = _unbroadcast(array_like("bias", value))
    if bias.dtype.kind == "b":
        raise TypeError("bias must hold numbers; a boolean mask goes in visible or blocked")
    limit = -math.inf if mask_below is None else real("mask_below", mask_below)
    if math.isnan(limit):
        raise ValueError("mask_below is NaN")
    wide, largest = numbers("bias", bias).astype(np.float64), float(np.finfo(np.float32).max)
    kept = np.where(np.isinf(wide), wide, np.clip(wide, -largest, largest))
    return np.where(wide <= limit, -np.inf, kept).astype(np.float32)


# ---- Contiguous arrays


def _contiguous(array: Array, dtype: np.dtype[Any]) -> Array:
    flags = array.flags
    if array.dtype == dtype and flags.c_contiguous and flags.aligned:
        return array
    with np.errstate(over="ignore"):
        return array.astype(dtype, order="C")


def float32s(name: str, value: Any) -> Array:
    return _contiguous(numbers(name, value), _FLOAT32)


def int32s(name: str, value: Any) -> Array:
    array = array_like(name, value)
    if array.dtype == _INT32:
        return _contiguous(array, _INT32)
    if array.size <= 64 or array.dtype.kind not in "iu":
        # Python's integers are exact at any size, and quicker than NumPy's for a few values.
        if array.dtype.kind == "b":
            raise TypeError(f"{name} must hold integers, not bool")
        for number in array.ravel().tolist():
            integer(name, number)
    else:
        integer(name, array.min())
        integer(name, array.max())
    return array.astype(_INT32, order="C")


def _spread(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    """A contiguous array, broadcast to `shape` and still contiguous."""
    if array.shape == shape:
        return array
    axes = zip(array.shape[::-1], shape[::-1], strict=False)
    if array.ndim > len(shape) or any(have not in (1, need) for have, need in axes):
        raise ValueError(f"{name} has shape {array.shape}, which does not broadcast to {shape}")
    result = np.empty(shape, array.dtype)
    result[...] = array
    return result


def per_sequence(name: str, value: Any, batch: int) -> Array:
    return _spread(name, int32s(name, value), (batch,))


def descale(name: str, value: Any, batch: int, kv_heads: int) -> Array:
    return _spread(name, float32s(name, value), (batch, kv_heads))


def per_head(name: str, value: Any, batch: int, heads: int) -> Array:
    """[heads], perhaps among axes of one where a tensor has them: [1, heads, 1, 1], say."""
    array = float32s(name, value)
    shapes = [(heads,), (1, heads), (1, heads, 1), (1, heads, 1, 1), (heads, 1, 1)]
    # With as many sequences as heads, a column could as well hold one value for each sequence.
    if batch != heads:
        shapes.append((heads, 1))
    if array.shape not in shapes and not array.size == heads == 1:
        raise ValueError(f"{name} has shape {array.shape}, not one value for each of {heads} heads")
    return array.reshape(heads)


def _holds_positions(shape: tuple[int, ...], batch: int, tokens: int, of_queries: bool) -> bool:
    """[tokens] or [batch, tokens], perhaps with the axes of one that line them up with scores."""
    if shape == (batch,) and tokens == 1:
        return True
    if of_queries and shape == (tokens, 1) and tokens != batch:
        return True
    first, rest = (1, shape) if len(shape) < 2 else (shape[0], shape[1:])
    return first in (1, batch) and math.prod(rest) == tokens and set(rest) <= {1, tokens}


def per_token(name: str, value: Any, batch: int, tokens: int) -> Array:
    array = int32s(name, value)
    if not _holds_positions(array.shape, batch, tokens, of_queries=name.startswith("q_")):
        raise ValueError(f"{name} has shape {array.shape}, not [{tokens}] or [{batch}, {tokens}]")
    table = array.reshape(1 if array.size == tokens else batch, tokens)
    return _spread(name, table, (batch, tokens))


def indices(name: str, value: Any, batch: int, queries: int) -> Array:
    array = int32s(name, value)
    # Hosts mean the first of three axes as the batch, and NumPy would take it for the heads.
    if array.ndim not in (1, 2, 3, 4) or (array.ndim == 3 and len(array) != 1):
        raise ValueError(
            f"{name} has shape {array.shape}, not [queries, count] or "
            "[batch, heads, queries, count]; an axis of one is broadcast"
        )
    if not array.shape[-1]:
        array = np.full((*array.shape[:-1], 1), -1, np.int32)
    heads = array.shape[1] if array.ndim == 4 else 1
    if not heads:
        raise ValueError(f"{name} has shape {array.shape}, with no head")
    return _spread(name, array, (batch, heads, queries, array.shape[-1]))


# ---- Results: each a new array or tensor, whichever its model is


def empty_like(model: Any, shape: tuple[int, ...], dtype: np.dtype[Any] = _FLOAT32) -> Any:
    return np.empty(shape, dtype) if isinstance(model, np.ndarray) else _tensors.empty(shape, dtype)


def new_output(q: Any, width: int, token_major: bool) -> Any:
    if isinstance(q, np.ndarray):
        return np.empty((*q.shape[:-1], width), q.dtype.newbyteorder("="))
    return _tensors.empty_output(q, width, token_major)


def lse_shape(q: Any) -> tuple[int, ...]:
    return (q.shape[1], q.shape[0]) if q.ndim == 3 else tuple(q.shape[:3])


def new_lse(q: Any) -> Any:
    return empty_like(q, lse_shape(q))
