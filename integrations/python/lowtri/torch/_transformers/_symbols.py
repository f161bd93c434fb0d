"""Calls a mask function on symbols in place of indices, to learn all that it does to them.

The answer holds for every pair, at no cost that grows with the square, and depends on no name
inside the function. A symbol has only the operators below, so anything else raises.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Unreadable(Exception):
    """The mask function does something that no rule says."""


def _require(condition: bool) -> None:
    if not condition:
        raise Unreadable


class _Symbol:
    """Python's defaults would answer these, and wrongly."""

    def __bool__(self) -> bool:
        raise Unreadable

    def __eq__(self, other: object) -> Any:
        raise Unreadable

    __ne__ = __eq__
    __hash__ = None  # type: ignore[assignment]


class _Integer(_Symbol):
    __le__: Any
    __ge__: Any

    def __lt__(self, other: Any) -> Any:
        return self <= other - 1

    def __gt__(self, other: Any) -> Any:
        return self >= other + 1


class Axis(NamedTuple):
    name: str
    start: int
    length: int
    device: Any


class Term(_Integer):
    """An integer for each sequence, query or key: `shift` plus its index, or plus its `table`."""

    def __init__(self, axis: Axis, table: Tensor | None = None, shift: int = 0) -> None:
        self.axis, self.table, self.shift = axis, table, shift

    def indices(self) -> Tensor:
        name, start, length, device = self.axis
        indices = torch.arange(start, start + length, device=device)
        return indices[:, None] if name == "sequence" else indices[None]

    def values(self) -> Tensor:
        """Broadcasts to [batch, tokens]."""
        return (self.indices() if self.table is None else self.table) + self.shift

    def __add__(self, other: Any) -> "Term":
        _require(type(other) is int)
        return Term(self.axis, self.table, self.shift + other)

    def __sub__(self, other: Any) -> Any:
        if not isinstance(other, Term):
            return self + -other
        if other.axis.name == "sequence":
            return Term(self.axis, self.values() - other.values())
        return Distance(self, other)

    def __floordiv__(self, other: Any) -> "Term":
        _require(type(other) is int)
        return Term(self.axis, self.values() // other)

    def __le__(self, other: Any) -> "Condition":
        return Distance(self, other) <= 0

    def __ge__(self, other: Any) -> "Condition":
        if isinstance(other, Term):
            return other <= self
        _require(self.table is None and self.axis.start + self.shift >= other)
        return Condition()

    def __eq__(self, other: Any) -> Any:
        return Condition(equal=(Distance(self, other),))

    def new_ones(self, size: Any, dtype: Any) -> "Condition":
        _require(size == () and dtype == torch.bool)
        return Condition()

    @classmethod
    def __torch_function__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> "Term":
        """Looks up a table of integers, by the sequence or by one side's tokens or both."""
        _require(op is Tensor.__getitem__)
        table, terms = args[0], args[1] if type(args[1]) is tuple else args[1:]
        _require(table.dtype in (torch.int32, torch.int64) and table.ndim == len(terms))
        _require(all(each.axis.name in ("sequence", terms[-1].axis.name) for each in terms))
        return Term(terms[-1].axis, table[tuple(each.values() for each in terms)].long())


class Distance(_Integer):
    """One term minus another, of which one is the key's and the other the query's."""

    def __init__(self, plus: Term, minus: Term, absolute: bool = False) -> None:
        _require({plus.axis.name, minus.axis.name} == {"query", "key"})
        self.plus, self.minus, self.absolute = plus, minus, absolute

    def key_and_query(self) -> tuple[Term, Term]:
        return (self.plus, self.minus) if self.plus.axis.name == "key" else (self.minus, self.plus)

    def __abs__(self) -> "Distance":
        return Distance(self.plus, self.minus, absolute=True)

    def __le__(self, other: Any) -> "Condition":
        pairs = ((self.plus, self.minus), (self.minus, self.plus))[: 1 + self.absolute]
        return Condition(ordered=tuple(Distance(plus, minus + other) for plus, minus in pairs))

    def __ge__(self, other: Any) -> "Condition":
        _require(not self.absolute)
        return Condition(ordered=(Distance(self.minus + other, self.plus),))


class Condition(_Symbol):
    """True where no distance in `ordered` is above zero, and each in `equal` is zero."""

    device = "cpu"

    def __init__(
        self, ordered: tuple[Distance, ...] = (), equal: tuple[Distance, ...] = ()
    ) -> None:
        self.ordered, self.equal = ordered, equal

    def __and__(self, other: "Condition") -> "Condition":
        return Condition(self.ordered + other.ordered, self.equal + other.equal)

    def to(self, device: Any) -> "Condition":
        _require(device == self.device)
        return self


def read(
    function: Callable[..., Any], batch: int, queries: range, keys: range, device: Any
) -> Condition | None:
    """When a query sees a key, or None if the function does more than symbols can follow."""
    spans = {"sequence": range(batch), "query": queries, "key": keys}
    sequence, query, key = (Term(Axis(name, x.start, len(x), device)) for name, x in spans.items())
    try:
        condition = function(sequence, 0, query, key)  # transformers asks about head 0 alone
    except Exception:  # a fault of its own comes back when it is called on real indices
        return None
    return condition if isinstance(condition, Condition) else None
