"""lowtri.backward."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from lowtri import _context, _native, _tensors
from lowtri._arguments import MAX_THREADS, Fields, array_like, empty_like, float32s, integer, tensor
from lowtri._dtypes import FLOATS, type_code
from lowtri._rules import Rules, Unpack, describe

_FLOAT32 = np.dtype(np.float32)


class Gradients(NamedTuple):
    """What backward() returns. A gradient that was not asked for is None."""

    q: Any = None
    k: Any = None
    v: Any = None
    bias: Any = None
    sinks: Any = None


def _add_results(call: Fields, given: Fields, packed: bool, **results: Any) -> None:
    """The output and the LSE, which go in the call, and their gradients, which go in `given`."""
    batch, heads, queries, _ = call["q"][0].shape
    rows = (heads, queries) if packed else (batch, heads, queries)
    for name, value in results.items():
        fields = given if name.startswith("d_") else call
        shape: tuple[int, ...]
        if name.endswith("out"):
            fields[name] = tensor(name, value, FLOATS, "cu_seqlens_q" in call)
            found, shape = fields[name][0].shape, (batch, heads, queries, call["value_width"])
        elif value is None and name == "d_lse":
            continue
        else:
            fields[name] = float32s(name, value)
            found, shape = fields[name].shape, rows
        if found != shape:
            raise ValueError(
                f"{name} has shape {tuple(np.shape(value))}, which does not go with q and v"
            )


def _new_gradient(call: Fields, name: str, q: Any, value: Any) -> Any:
    """Of the same kind as q. The bias of a packed batch may have entries that no call writes."""
    if value is None:
        raise ValueError(f"there is no {name} to take the gradient of")
    array = array_like(name, value)
    shape, dtype = array.shape, array.dtype
    if name in ("k", "v") and array.ndim == 4:
        shape = (1 if "cu_seqlens_k" in call else call["batch"], call["kv_heads"], *shape[2:])
    elif name in ("k", "v"):
        shape = (shape[0], call["kv_heads"], shape[2])
    elif name == "sinks" or type_code(dtype) not in FLOATS:
        dtype = _FLOAT32
    result, memory = empty_like(q, shape, dtype.newbyteorder("="))
    if name == "bias":
        memory.reshape(-1).view(np.uint8).fill(0)
    return result


def differentiate(
    call: Fields, q: Any, results: Mapping[str, Any], into: Gradients, threads: int | None
) -> None:
    """Writes the gradients that `into` has room for. `call` is what describe() gave."""
    given: Fields = {}
    _add_results(call, given, q.ndim == 3, **results)
    for name in ("q", "k", "v"):
        if (target := getattr(into, name)) is not None:
            packing = "cu_seqlens_q" if name == "q" else "cu_seqlens_k"
            given["d_" + name] = tensor("d_" + name, target, FLOATS, packing in call, written=True)
    # An empty array's strides are zero, where C would look for one entry to sum into.
    if into.bias is not None and 0 not in into.bias.shape:
        given["d_bias"] = tensor(
            "d_bias", into.bias[(None,) * (4 - into.bias.ndim) + (...,)], FLOATS
        )
    if into.sinks is not None:
        given["d_sinks"] = array_like("d_sinks", into.sinks)

    on_torch = not isinstance(q, np.ndarray)
    if threads is not None:
        call["threads"] = integer("threads", threads, 1, MAX_THREADS)
    elif on_torch:
        call["threads"] = _tensors.thread_count()
    _native.backward(_context.current(), call, given, on_torch)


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
    call = describe(q, k, v, rules)
    for name, value in (("k", k), ("v", v)):
        tensor(name, value, FLOATS, "cu_seqlens_k" in call)
    if "pages.table" in call:
        raise ValueError("page_table is set, but a paged cache has no gradient")
    inputs = {"q": q, "k": k, "v": v, "bias": rules.get("bias"), "sinks": rules.get("sinks")}
    names = [of] if isinstance(of, str) else list(of)
    if unknown := [name for name in names if name not in inputs]:
        raise ValueError(f"of holds {unknown[0]!r}, which is not one of {tuple(inputs)}")
    gradients = Gradients(**{name: _new_gradient(call, name, q, inputs[name]) for name in names})
    results = {"out": out, "lse": lse, "d_out": d_out, "d_lse": d_lse}
    differentiate(call, q, results, gradients, threads)
    return gradients
