"""From what users pass to what C reads. C cannot see an array's length, so it is checked here."""

import math
import operator
from typing import Any, TypeAlias, TypeVar

import numpy as np

from lowtri import _tensors
from lowtri._dtypes import (
    BLOCKS,
    FLOATS,
    NAMES,
    NATIVE_CODES,
    Array,
    needs_widening,
    type_code,
    type_name,
    widen,
)

# A NumPy array or a torch tensor. Results are of the same kind as the first argument.
Data = TypeVar("Data")
# A descriptor of lowtri.h, by field name.
Fields: TypeAlias = dict[str, Any]

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1
MAX_THREADS = 4096
MAX_WIDTH = 1024

_INT32, _FLOAT32 = np.dtype(np.int32), np.dtype(np.float32)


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
    if type(value) is float:
        return value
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


def spread(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    """A contiguous array, broadcast to `shape` and still contiguous."""
    if array.shape == shape:
        return array
    check_broadcast(name, array.shape, shape)
    result = np.empty(shape, array.dtype)
    result[...] = array
    return result


def check_broadcast(name: str, shape: tuple[int, ...], target: tuple[int, ...]) -> None:
    if shape == target[len(target) - len(shape) :]:
        return
    fits = len(shape) <= len(target)
    for have, need in zip(shape[::-1], target[::-1], strict=False):
        fits = fits and have in (1, need)
    if not fits:
        raise ValueError(f"{name} has shape {shape}, which does not broadcast to {target}")


def per_sequence(name: str, value: Any, batch: int) -> Array:
    return spread(name, int32s(name, value), (batch,))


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


def readable(array: Array) -> Array:
    """The array itself, or a copy if it is misaligned or byte-swapped."""
    if array.flags.aligned and array.dtype.isnative:
        return array
    return array.astype(array.dtype.newbyteorder("="))


def unbroadcast(array: Array) -> Array:
    """Shrinks broadcast axes to one entry, so that a copy does not write them out."""
    return array[(..., *(slice(None if stride else 1) for stride in array.strides))]


def tensor(
    name: str, value: Any, types: tuple[int, ...], packed: bool = False, written: bool = False
) -> tuple[Array, int]:
    """A [batch, heads, tokens, width] view and its lowtri_type.

    Packed tokens may also come as flash-attn has them, [tokens, heads, width].
    """
    if type(value) is np.ndarray:
        array = value
        usual = NATIVE_CODES.get(array.dtype, -1)
        if usual in types and array.ndim == 4 and not packed:  # most calls need no more than this
            flags = array.flags
            if flags.aligned and array.strides[3] and (not written or flags.writeable):
                return array, usual
    elif isinstance(value, np.ndarray) or _tensors.is_tensor(value):
        array = array_like(name, value)
        if written:
            _tensors.mark_written(value)
    else:
        raise TypeError(f"{name} must be a NumPy array or torch tensor, not {type(value).__name__}")

    code = type_code(array.dtype)
    if code is None or code not in types:
        allowed = ", ".join(NAMES[each] for each in types)
        raise TypeError(f"{name} is {type_name(array.dtype)}, but must be one of {allowed}")
    if packed and array.ndim == 3:
        array = array.swapaxes(0, 1)[None]
    if array.ndim != 4 or (packed and len(array) != 1):
        axes = "[tokens, heads, width] or [1, " if packed else "[batch, "
        raise ValueError(f"{name} has shape {array.shape}, not {axes}heads, tokens, width]")

    usable = readable(array)
    if written and (usable is not array or not array.flags.writeable):
        raise ValueError(f"{name} must be writable, aligned and in native byte order")
    if not (written or usable.strides[3]):  # C refuses a broadcast last axis, but takes the others
        usable = np.broadcast_to(unbroadcast(usable).repeat(usable.shape[3], 3), usable.shape)
    return usable, code


def empty_like(model: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> tuple[Any, Array]:
    """A new array or tensor, whichever `model` is, and the same memory as an array."""
    if isinstance(model, np.ndarray):
        array = np.empty(shape, dtype)
        return array, array
    result = _tensors.empty(shape, dtype)
    return result, _tensors.as_array("out", result)


def add_outputs(
    call: Fields, model: Any, seen: tuple[Array, int], out: Any, return_lse: bool
) -> Any:
    """Adds `out` and `lse`, shaped and typed after `model`, and returns what the user gets.

    `seen` is what tensor() made of the model.
    """
    array, code = seen
    batch, heads, queries, _ = array.shape
    width = call["value_width"]
    packed = model.ndim == 3
    shape = (queries, heads, width) if packed else (batch, heads, queries, width)
    if out is None:
        out, memory = empty_like(model, shape, array.dtype)
        call["out"] = (memory.swapaxes(0, 1) if packed else memory, code)
    else:
        call["out"] = tensor("out", out, FLOATS, packed, written=True)
        if tuple(out.shape) != shape:
            raise ValueError(f"out has shape {tuple(out.shape)}, not {shape}")
    if not return_lse:
        return out
    lse_shape = (heads, queries) if packed else (batch, heads, queries)
    lse, call["lse"] = empty_like(model, lse_shape, _FLOAT32)
    return out, lse
