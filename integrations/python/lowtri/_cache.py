"""Filling KV caches."""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lowtri import _context, _native, _tensors
from lowtri._conversions import MAX_WIDTH, array_like, float32s
from lowtri._dtypes import BLOCK, BLOCKS, STORED, Array, type_code, widen
from lowtri._rules import Values

_convert_and_append = _tensors.uncompiled(_native.append)


def cache_append(
    k_cache: Any,
    v_cache: Any,
    k: Any,
    v: Any,
    *,
    cache_lens: Values,
    token_lens: Values = None,
    cu_seqlens: Values = None,
    page_table: Values = None,
    k_descale: Values = None,
    v_descale: Values = None,
) -> None:
    """Converts new tokens to the caches' types, and stores them so that they end at cache_lens.

    Args:
        k_cache, v_cache: [batch, kv_heads, capacity, width], or pools of pages.
        k, v: [batch, kv_heads, tokens, width]. When V is a view of K, v and v_cache are None.
        cache_lens: The filled columns of each sequence, these tokens included.
        token_lens: How many of each sequence's new tokens are real; by default all.
        cu_seqlens: [batch + 1] bounds of sequences packed into k and v.
        page_table, k_descale, v_descale: As for attention. Values are divided by their descale.

    Warns:
        RuntimeWarning: If a value saturates, in a cache of fp8 or of blocks.
    """
    context = _context.current()
    call = context, k_cache, v_cache, k, v, cache_lens, token_lens, page_table, k_descale, v_descale
    is_done = cu_seqlens is None and _native.append_directly(*call)
    saturated = not is_done and _convert_and_append(*call, cu_seqlens)
    _tensors.mark_written(k_cache)
    _tensors.mark_written(v_cache)
    if saturated:
        warnings.warn(
            "lowtri: new keys or values are too large for the cache's type, and have saturated. "
            "Give cache_append and attention a larger k_descale or v_descale (for fp8, the largest "
            "magnitude over 448), or use a cache of a wider type.",
            RuntimeWarning,
            stacklevel=2,
        )


@_tensors.uncompiled
def convert(values: Values, dtype: DTypeLike) -> Array:
    """A new NumPy array of `values`, to or from any type that a cache can have.

    The last axis of an array of q8_0 or its like counts blocks of 32 values.
    """
    target = np.dtype(dtype)
    code = type_code(target)
    if code is None or code not in STORED:
        raise TypeError(f"dtype is {target}, which no cache can have")
    array = array_like("values", values)
    wide = float32s("values", widen(array) if type_code(array.dtype) in BLOCKS else array)

    shape = wide.shape
    if code in BLOCKS:
        if not shape or shape[-1] % BLOCK:
            raise ValueError(
                f"values has shape {shape}, whose rows are not whole blocks of {BLOCK}"
            )
        shape = (*shape[:-1], shape[-1] // BLOCK)
    result = np.empty(shape, target)
    if wide.size:
        rows = wide.size // math.gcd(wide.size, MAX_WIDTH)
        cache, tokens = result.reshape(1, 1, rows, -1), wide.reshape(1, 1, rows, -1)
        _native.append(_context.current(), cache, None, tokens, None, rows, *[None] * 5)
    return result
