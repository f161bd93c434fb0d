"""Joining attention over separate keys."""

from collections.abc import Iterable
from typing import Any, Literal, overload

from lowtri import _context, _native
from lowtri._conversions import pair
from lowtri._rules import Data, Values
from lowtri._tensors import mark_written, uncompiled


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
    by_name = {f"parts[{index}]": part for index, part in enumerate(parts)}
    named = [(name, *pair(name, part)) for name, part in by_name.items()]
    packed = bool(named) and getattr(named[0][1], "ndim", None) == 3
    result = _native.merge(_context.current(), named, packed, sinks, out, return_lse)
    mark_written(out)
    return result
