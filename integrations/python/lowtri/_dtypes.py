"""The element types, and how NumPy holds the ones that it lacks."""

from itertools import count, takewhile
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
q4_1 = np.dtype([("scale", "f2"), ("minimum", "f2"), ("q4_1", "u1", (16,))], align=True)
q5_0 = np.dtype([("scale", "f2"), ("q5_0", "u1", (20,))], align=True)
q5_1 = np.dtype([("scale", "f2"), ("minimum", "f2"), ("q5_1", "u1", (20,))], align=True)
iq4_nl = np.dtype([("scale", "f2"), ("iq4_nl", "u1", (16,))], align=True)
BLOCK = 32

# By the library's names. Any other format is opaque bytes under its own name.
_SPELLINGS: dict[str, tuple[str, np.dtype[Any]]] = {
    "f32": ("float32", np.dtype("f4")),
    "f16": ("float16", np.dtype("f2")),
    "bf16": ("bfloat16", bfloat16),
    "fp8": ("float8_e4m3fn", float8_e4m3fn),
    "q8_0": ("q8_0", q8_0),
    "q4_0": ("q4_0", q4_0),
    "q4_1": ("q4_1", q4_1),
    "q5_0": ("q5_0", q5_0),
    "q5_1": ("q5_1", q5_1),
    "iq4_nl": ("iq4_nl", iq4_nl),
    "bool": ("bool", np.dtype(bool)),
}

# Each tuple is indexed by lowtri_type, or lists such codes.
_FORMATS = tuple(filter(None, takewhile(bool, map(_native.format_row, count()))))
_SPELLED = [_SPELLINGS.get(n, (n, np.dtype([(n, f"V{size}")]))) for n, _, size, _ in _FORMATS]
NAMES = tuple(name for name, _ in _SPELLED)
DTYPES = tuple(dtype for _, dtype in _SPELLED)
FLOATS = tuple(code for code, (_, _, _, is_float) in enumerate(_FORMATS) if is_float)
BLOCKS = tuple(code for code, (_, elements, _, _) in enumerate(_FORMATS) if elements == BLOCK)
STORED = tuple(code for code, name in enumerate(NAMES) if name != "bool")

_codes = {dtype: code for code, dtype in enumerate(DTYPES)}

# With the integers, numbered as in native/view.h.
_readable: dict[np.dtype[Any], int] = _codes | {np.dtype("i4"): 64, np.dtype("i8"): 65}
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


def needs_widening(dtype: np.dtype[Any]) -> bool:
    """Whether this is a stored type that NumPy cannot compute with."""
    code = type_code(dtype)
    return code is not None and DTYPES[code].kind == "V"


def widen(array: Array) -> Array:
    """The values of an array of any stored type, as float32."""
    code = type_code(array.dtype)
    if code is None or not needs_widening(array.dtype):
        return array.astype(np.float32)
    shape = (*array.shape[:-1], array.shape[-1] * BLOCK) if code in BLOCKS else array.shape
    values = np.empty(shape, np.float32)
    _native.widen(array.ravel().view(np.uint8), code, values.reshape(-1))
    return values
