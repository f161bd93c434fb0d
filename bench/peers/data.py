"""Seeded inputs, and their descriptors."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import native
import numpy as np
from native import Attention, Shape, ffi, shim
from numpy.typing import NDArray

import lowtri
from lowtri._dtypes import DTYPES as DTYPES_BY_CODE

Array: TypeAlias = NDArray[Any]
# Which pairs are visible, from a column of query positions and a row of key positions.
Visibility: TypeAlias = Callable[[Array, Array], Array]

DTYPES = {name: DTYPES_BY_CODE[form.code] for name, form in native.FORMATS.items()}
ROTATION_BYTES = int(shim.lowtri_shim_rotation_bytes)


def query_kind(kind: str) -> str:
    return kind if kind in native.FLOAT_TYPES else "f32"


def aligned(shape: tuple[int, ...], dtype: Any, fill: Array | None = None) -> Array:
    """Starts on a cache line, as a runtime's tensors do and NumPy's do not."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    array: Array = memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
    if fill is not None:
        np.copyto(bits(array), bits(fill))
    return array


def aligned_copy(array: Array) -> Array:
    return aligned(array.shape, array.dtype, array)


def bits(array: Array) -> Array:
    """A view that NumPy copies at full speed, which it does not do for structured types."""
    size = array.dtype.itemsize
    return array.view(f"u{size}" if size <= 8 else f"V{size}")


def widen(array: Array) -> Array:
    if array.dtype.kind != "f":
        array = lowtri.convert(array, np.float32)
    return array.astype(np.float64)


def _tensor(array: Array) -> tuple[Any, ...]:
    """A lowtri_tensor on the array's four axes, which does not keep it alive."""
    batch_stride = array.strides[0] if len(array) > 1 else 0  # so that it broadcasts
    start, code = ffi.cast("void *", array.ctypes.data), DTYPES_BY_CODE.index(array.dtype)
    return start, code, shim.LOWTRI_STRIDED, batch_stride, *array.strides[1:]


def describe(q: Array, k: Array, v: Array, **fields: Any) -> Attention:
    """It leads with its size, so another commit's library takes it too. None is left unset."""
    batch, heads, queries, width = q.shape
    _, kv_heads, keys, _ = k.shape
    extents = (batch, heads, kv_heads, queries, keys, width, width * v.shape[-1] // k.shape[-1])
    call = ffi.new("lowtri_attention *", (ffi.sizeof("lowtri_attention"), *extents))
    for name, value in {"q": q, "k": k, "v": v, **fields}.items():
        if value is not None:
            setattr(call, name, _tensor(value) if isinstance(value, np.ndarray) else value)
    return call


@functools.cache
def _normal_values() -> Array:
    # A prime number of blocks, so that repeats do not line up with rows.
    return np.random.default_rng(0).standard_normal(32 * 32749, np.float32)


def normal(count: int, kind: str, backwards: bool = False) -> Array:
    """`count` array elements holding unit-normal values."""
    period = lowtri.convert(_normal_values()[:: -1 if backwards else 1], DTYPES[kind])
    values = aligned((count,), period.dtype)
    for start in range(0, count, len(period)):
        bits(values)[start : start + len(period)] = bits(period)[: count - start]
    return values


class Arena:
    """Caches laid end to end. All calls share one cursor, so none finds another's cache hot."""

    def __init__(self, kind: str) -> None:
        self.values = normal(ROTATION_BYTES // DTYPES[kind].itemsize, kind)
        self._cursor = 0

    def take(self, *shape: int) -> Array:
        count = math.prod(shape)
        if self._cursor + count > len(self.values):
            self._cursor = 0
        self._cursor += count
        return self.values[self._cursor - count : self._cursor].reshape(shape)


@functools.cache
def arena(kind: str) -> Arena:
    return Arena(kind)


def visibility_of(shape: Shape) -> Visibility:
    if not shape.causal:
        return lambda _p, j: j >= 0
    reach = shape.window or shape.keys
    return lambda p, j: (j <= p) & (j > p - reach)


def bias_of(shape: Shape, kind: str) -> Array | None:
    """[1, heads, queries, keys], in the queries' type."""
    extents = (1, shape.heads, shape.queries, shape.keys)
    return normal(math.prod(extents), query_kind(kind)).reshape(extents) if shape.biased else None


def visible_pairs(shape: Shape, visibility: Visibility) -> Array:
    """[queries, keys] booleans."""
    keys = np.arange(shape.keys, dtype=np.int32)
    seen = visibility(keys[shape.keys - shape.queries :, None], keys[None])
    return np.broadcast_to(seen, (shape.queries, shape.keys))
