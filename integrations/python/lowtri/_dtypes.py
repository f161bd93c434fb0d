"""The element types, and how NumPy holds the ones that it lacks."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lowtri import _native

Array: TypeAlias = NDArray[Any]

# Opaque bytes rather than integers, so that NumPy refuses to do arithmetic on the bit patterns.
bfloat16 = np.dtype([("bfloat16", "V2")])
float8_e4m3fn = np.dtype([("float8_e4m3fn", "V1")])

# ggml's blocks. One array element holds BLOCK values of a row.
q8_0 = np.dtype([("scale", "f2"), ("q8_0", "i1", (32,))], align=True)
q4_0 = np.dtype([("scale", "f2"), ("q4_0", "u1", (16,))], align=True)
BLOCK = 32

F32, F16, BF16, Q8_0, Q4_0, FP8, BOOL = range(7)  # lowtri_type
NAMES = ("float32", "float16", "bfloat16", "q8_0", "q4_0", "float8_e4m3fn", "bool")
DTYPES: tuple[np.dtype[Any], ...] = (
    np.dtype("f4"),
    np.dtype("f2"),
    bfloat16,
    q8_0,
    q4_0,
    float8_e4m3fn,
    np.dtype(bool),
)
FLOATS = (F32, F16, BF16)
BLOCKS = (Q8_0, Q4_0)
STORED = (*FLOATS, *BLOCKS, FP8)

NATIVE_CODES = {dtype: code for code, dtype in enumerate(DTYPES)}
_codes = NATIVE_CODES.copy()

# With the integers, numbered as in native/view.h.
_readable: dict[np.dtype[Any], int] = NATIVE_CODES | {np.dtype("i4"): 64, np.dtype("i8"): 65}
_native.use_numpy(
    np.ndarray,
    np.empty,
    {dtype: (code, dtype.itemsize) for dtype, code in _readable.items()},
)


def type_code(dtype: np.dtype[Any]) -> int | None:
    """The lowtri_type of a dtype. Those of ml_dtypes, and byte-swapped ones, go by name."""
    code = _codes.get(dtype)
    if code is None and dtype.name in NAMES:
        code = _codes[dtype] = NAMES.index(dtype.name)
    return code


def type_name(dtype: np.dtype[Any]) -> str:
    code = type_code(dtype)
    return str(dtype) if code is None else NAMES[code]


def row_width(array: Array, code: int) -> int:
    return int(array.shape[-1]) * (BLOCK if code in BLOCKS else 1)


def _float8_values() -> Array:
    exponent, mantissa = np.divmod(np.arange(128), 8)
    size = np.ldexp(np.where(exponent, 8.0, 0.0) + mantissa, np.maximum(exponent, 1) - 10)
    size[-1] = np.nan
    return np.concatenate([size, -size]).astype(np.float32)


def widen(array: Array) -> Array:
    """The values of an array of any stored type, as float32."""
    code = type_code(array.dtype)
    if code == BF16:
        return np.asarray(array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    if code == FP8:
        return np.asarray(_float8_values()[array.view(np.uint8)])
    if code not in BLOCKS:
        return array.astype(np.float32)
    steps = array[NAMES[code]]
    if code == Q4_0:
        steps = np.concatenate([steps & 15, steps >> 4], axis=-1).astype(np.int8) - 8
    values: Array = array["scale"].astype(np.float32)[..., None] * steps
    return values.reshape(*array.shape[:-1], row_width(array, code))
