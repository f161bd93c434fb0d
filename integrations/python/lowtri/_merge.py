"""Joining attention over separate keys."""

from collections.abc import Iterable
from typing import Any, Literal, overload

from lowtri import _context, _native
from lowtri._arguments import Data, Fields, add_outputs, float32s, pair, per_head, tensor
from lowtri._dtypes import FLOATS
from lowtri._rules import Values
from lowtri._tensors import uncompiled


@overload
def merge(
    parts: Iterable[tuple[Data, Data]],
    *,
    sinks: Values = None,
    return_lse: Literal[False] = False,
    out: Data | None = None,
) -> Data: ...


@overload
def merge(
    parts: Iterable[tuple[Data, Data]],
    *,
    sinks: Values = None,
    return_lse: Literal[True],
    out: Data | None = None,
) -> tuple[Data, Data]: ...


@uncompiled
def merge(
    parts: Iterable[tuple[Any, Any]],
    *,
    sinks: Values = None,
    return_lse: bool = False,
    out: Any = None,
) -> Any:
    """Joins attention over disjoint keys into attention over them all.

    Args:
        parts: The (out, lse) of each part, computed without sinks. Rows that saw nothing are fine.
        sinks: One logit per head, counted once.
        return_lse: Also return the joint log-sum-exp, so that the result can be merged again.
        out: Where to write the result. By default it has the first part's kind and type.
    """
    pairs = [pair(f"parts[{index}]", part) for index, part in enumerate(parts)]
    if not pairs:
        raise ValueError("parts is empty")
    model = pairs[0][0]
    packed = getattr(model, "ndim", None) == 3
    first = tensor("parts[0]", model, FLOATS, packed)
    batch, heads, queries, width = shape = first[0].shape
    lse_shape = (heads, queries) if packed else (batch, heads, queries)

    described = []
    for index, (values, sums) in enumerate(pairs):
        name = f"parts[{index}]"
        seen, lse = tensor(name, values, FLOATS, packed), float32s(name, sums)
        if seen[0].shape != shape or lse.shape != lse_shape:
            raise ValueError(
                f"{name} has shapes {tuple(values.shape)} and {lse.shape}, "
                f"not {tuple(model.shape)} and {lse_shape}"
            )
        described.append({"out": seen, "lse": lse})

    call: Fields = {"batch": batch, "heads": heads, "queries": queries, "value_width": width}
    if sinks is not None:
        call["sinks"] = per_head("sinks", sinks, batch, heads)
    result = add_outputs(call, model, first, out, return_lse)
    _native.merge(_context.current(), call, described)
    return result
