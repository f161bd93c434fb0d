"""lowtri.backward."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from lowtri import _context, _native, _tensors
from lowtri._conversions import array_like, empty_like
from lowtri._dtypes import FLOATS, type_code
from lowtri._rules import Rules, Unpack


class Gradients(NamedTuple):
    """What backward() returns. A gradient that was not asked for is None."""

    q: Any = None
    k: Any = None
    v: Any = None
    bias: Any = None
    sinks: Any = None


def _new_gradient(name: str, q: Any, value: Any, kv_batch: int, kv_heads: int) -> Any:
    """Of the same kind as q. The bias of a packed batch may have entries that no call writes."""
    if value is None:
        raise ValueError(f"there is no {name} to take the gradient of")
    array = array_like(name, value)
    shape, dtype = array.shape, array.dtype
    if name in ("k", "v"):
        shape = (kv_batch if array.ndim == 4 else shape[0], kv_heads, *shape[2:])
    elif name == "sinks" or type_code(dtype) not in FLOATS:
        dtype = np.dtype(np.float32)
    result = empty_like(q, shape, dtype.newbyteorder("="))
    if name == "bias":
        array_like(name, result).reshape(-1).view(np.uint8).fill(0)
    return result


@_tensors.uncompiled
def backward(
    q: Any,
    k: Any,
    v: Any,
    out: Any,
    lse: Any,
    d_out: Any,
    *,
    d_lse: Any = None,
    of: Iterable[str] = ("q", "k", "v"),
    threads: int | None = None,
    **rules: Unpack[Rules],
) -> Gradients:
    """The gradients of a loss, from those of the results of attention(q, k, v, **rules).

    Each has the shape and type of its argument, but K and V that are broadcast get a gradient for
    each sequence and KV head. A key that no row sees gets zero.

    Args:
        out, lse: What attention returned, under return_lse=True.
        d_out, d_lse: The gradients of the loss with respect to them.
        of: Which to compute, among "q", "k", "v", "bias" and "sinks".
        rules: The same as for attention. Quantised and paged caches are refused.
    """
    batch, _, kv_heads, _, _ = _native.sizes(q, k, v, rules, True)
    kv_sizes = batch if rules.get("cu_seqlens_k") is None else 1, kv_heads
    inputs = {"q": q, "k": k, "v": v, "bias": rules.get("bias"), "sinks": rules.get("sinks")}
    names = [of] if isinstance(of, str) else list(of)
    if unknown := [name for name in names if name not in inputs]:
        raise ValueError(f"of holds {unknown[0]!r}, which is not one of {tuple(inputs)}")
    into = Gradients(**{name: _new_gradient(name, q, inputs[name], *kv_sizes) for name in names})
    _native.backward(_context.current(), q, k, v, rules, (out, lse, d_out, d_lse), into, threads)
    return into
