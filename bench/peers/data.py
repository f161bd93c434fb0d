"""Seeded inputs, and the float64 answer that every output is compared with before it is timed."""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from descriptor import STRIDED, Attention, Tensor
from native import TYPES, Shape
from numpy.typing import NDArray

import lowtri

Array: TypeAlias = NDArray[Any]
# Which pairs are visible, from a column of query positions and a row of key positions.
Visibility: TypeAlias = Callable[[Array, Array], Array]

DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype(np.float32),
    "f16": np.dtype(np.float16),
    "bf16": lowtri.bfloat16,
    "q8_0": lowtri.q8_0,
}
ERROR_BOUNDS = {"f32": 2e-6, "f16": 5e-4, "bf16": 5e-3, "q8_0": 2e-6, "fast": 1e-2}
ROTATION_BYTES = 256 << 20
CHECKED_ROWS = 12


def query_kind(kind: str) -> str:
    return "f32" if kind == "q8_0" else kind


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


def tensor(array: Array) -> Tensor:
    """A view of the array's four axes, which does not keep it alive."""
    kind = next(kind for kind, dtype in DTYPES.items() if dtype == array.dtype)
    return Tensor(array.ctypes.data, TYPES.index(kind), STRIDED, *array.strides)


def describe(q: Array, k: Array, v: Array, **fields: Any) -> Attention:
    batch, heads, queries, width = q.shape
    _, kv_heads, keys, _ = k.shape
    extents = (batch, heads, kv_heads, queries, keys, width, width)
    return Attention(ctypes.sizeof(Attention), *extents, *map(tensor, (q, k, v)), **fields)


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


def causal(shape: Shape) -> Visibility:
    reach = shape.window or shape.keys
    return lambda p, j: (j <= p) & (j > p - reach)


def visible_pairs(shape: Shape, visibility: Visibility) -> Array:
    """[queries, keys] booleans."""
    keys = np.arange(shape.keys, dtype=np.int32)
    seen = visibility(keys[shape.keys - shape.queries :, None], keys[None])
    return np.broadcast_to(seen, (shape.queries, shape.keys))


class Answer:
    """Float64 attention on evenly spread rows of every head, among those that see something."""

    def __init__(
        self,
        q: Array,
        k: Array,
        v: Array,
        seen: Array,
        *,
        bias: Array | None = None,
        softcap: float | None = None,
        row_count: int = CHECKED_ROWS,
    ) -> None:
        _, heads, _, width = q.shape
        live = np.flatnonzero(seen.any(-1))
        self._rows = live[np.unique(np.linspace(0, len(live) - 1, row_count).round().astype(int))]
        grouped = widen(q[0][:, self._rows]).reshape(k.shape[1], -1, len(self._rows), width)
        outputs = []
        for head, group in enumerate(grouped):
            scores = group @ widen(k[0, head]).T / math.sqrt(width)
            if softcap:
                scores = softcap * np.tanh(scores / softcap)
            if bias is not None:
                scores += np.broadcast_to(bias, seen.shape)[self._rows]
            scores = np.where(seen[self._rows], scores, -np.inf)
            weights = np.exp(scores - scores.max(-1, keepdims=True))
            outputs.append(weights @ widen(v[0, head]) / weights.sum(-1, keepdims=True))
        self._values = np.reshape(outputs, (heads, len(self._rows), width))

    def error(self, out: Array) -> float:
        """Relative L2, of an output of [1, heads, queries, width]."""
        difference = widen(out[0][:, self._rows]) - self._values
        return float(np.linalg.norm(difference) / np.linalg.norm(self._values))
