"""Tensors that are held in a cheaper form until something other than lowtri reads them."""

import copy
from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor

from lowtri._torch_internals import without_memory


class Source(ABC):
    """The cheaper form of a tensor with four axes, of which the third counts rows."""

    def __init__(self, shape: tuple[int, ...], dtype: torch.dtype, device: Any) -> None:
        self.shape, self.dtype, self.device = shape, dtype, device
        self._view_of: tuple[Source, slice] | None = None
        self._dense: Tensor | None = None
        self._is_exposed = False

    @abstractmethod
    def _write_out(self) -> Tensor: ...

    @abstractmethod
    def _cut(self, rows: slice) -> "Source": ...

    def written_out(self) -> Tensor:
        """The real tensor, to be read only."""
        if self._view_of is not None:
            return self._view_of[0].written_out()[:, :, self._view_of[1]]
        if self._dense is None:
            self._dense = self._write_out()
        return self._dense

    def expose(self) -> Tensor:
        """The real tensor, for code that may edit it. From now on, only that form counts."""
        if self._view_of is not None:
            self._view_of[0].expose()
        self._is_exposed = True
        return self.written_out()

    def is_intact(self) -> bool:
        return not self._is_exposed if self._view_of is None else self._view_of[0].is_intact()

    def subscript(self, index: Any) -> "Source | None":
        """The source of tensor[index], if that is a span of rows. Edits show in both."""
        if type(index) is not tuple or torch.compiler.is_compiling():
            return None
        if index and index[0] is Ellipsis:
            index = (slice(None),) * (5 - len(index)) + index[1:]
        index += (slice(None),) * (4 - len(index))
        if len(index) != 4 or any(type(each) is not slice for each in index):
            return None
        kept = [range(size)[each] for size, each in zip(self.shape, index, strict=True)]
        if any(kept[axis] != range(self.shape[axis]) for axis in (0, 1, 3)) or kept[2].step != 1:
            return None
        rows = slice(kept[2].start, kept[2].start + len(kept[2]))
        part = self._cut(rows)
        part._view_of = self, rows
        return part

    def assign(self, index: Any, value: Any) -> None:
        self.expose()[index] = value

    def as_booleans(self) -> Tensor:
        """What a logical operator receives."""
        return self.expose()


_PROPERTIES = ("shape", "ndim", "dtype", "device", "layout", "is_cpu", "is_cuda", "is_nested")
_METADATA = {getattr(Tensor, name).__get__ for name in _PROPERTIES}
_METADATA |= {Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point, Tensor.__len__}
_REQUIRES_GRAD = Tensor.requires_grad.__get__  # an edit may change it
_CONVERSIONS = {Tensor.contiguous, Tensor.to}  # most change nothing
_LOGICAL = {Tensor.__or__, Tensor.__and__, Tensor.__invert__}

# For an operation, a function that may compute it from the cheaper forms, or else returns None.
SHORTCUTS: dict[Any, Any] = {}


def exposed(value: Any) -> Any:
    if isinstance(value, StandIn):
        return value.source.expose()
    if type(value) in (list, tuple):
        return type(value)([exposed(each) for each in value])
    if type(value) is dict:
        return {name: exposed(each) for name, each in value.items()}
    return value


class StandIn(Tensor):  # type: ignore[misc, unused-ignore]
    """Behaves as the tensor that its source stands for, under every operation."""

    source: Any

    @classmethod
    def __torch_function__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op in _METADATA or (op == _REQUIRES_GRAD and args[0].source.is_intact()):
            return super().__torch_function__(op, types, args, kwargs or {})
        if op in _CONVERSIONS and isinstance(tensor := args[0], StandIn):
            alike = torch.empty(0, 0, 0, 0, dtype=tensor.source.dtype, device=tensor.source.device)
            plain = not any(isinstance(each, StandIn) for each in args[1:])
            if (
                plain
                and tensor.source.is_intact()
                and op(alike, *args[1:], **kwargs or {}) is alike
            ):
                return tensor
        if op in SHORTCUTS and (result := SHORTCUTS[op](*args, **kwargs or {})) is not None:
            return result
        if op in _LOGICAL:
            args = [x.source.as_booleans() if isinstance(x, StandIn) else x for x in args]
        return op(*exposed(args), **exposed(kwargs or {}))

    def __getitem__(self, index: Any) -> Tensor:
        part = self.source.subscript(index)
        return self.source.expose()[exposed(index)] if part is None else stand_in(part)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.source.assign(exposed(index), exposed(value))

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return stand_in(copy.deepcopy(self.source, memo))


class _Hollow(StandIn):
    """Has no memory. TorchScript and C++, which pass over __torch_function__, arrive here."""

    @classmethod
    def __torch_dispatch__(cls, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return op(*exposed(args), **exposed(kwargs or {}))


def intact_source(tensor: Any, kind: type[Source]) -> Any:
    """What a stand-in of this kind is held as, provided that nothing can have edited it."""
    source: Any = tensor.source if isinstance(tensor, StandIn) else None
    return (
        source if source is not None and isinstance(source, kind) and source.is_intact() else None
    )


def stand_in(source: Source) -> Tensor:
    result: StandIn
    if torch.compiler.is_compiling():
        # Dynamo cannot make a tensor without memory, but the compiler drops one that nothing reads.
        result = source.written_out().as_subclass(StandIn)
    else:
        result = without_memory(_Hollow, source.shape, dtype=source.dtype, device=source.device)
    result.source = source
    return result
