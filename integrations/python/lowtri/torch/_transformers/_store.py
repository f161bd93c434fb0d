"""One layer's keys and values, in buffers with room to grow, whose rows sequences may share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

import lowtri
from lowtri import _context, _native
from lowtri._dtypes import BLOCK, BLOCKS, DTYPES, NAMES
from lowtri._torch_internals import users_of
from lowtri.torch._transformers._stand_in import Source, exposed, intact_source, stand_in

_FP8_LARGEST = 448.0
_FP8_HEADROOM = 8  # how far later tokens may outgrow the present ones before all are rescaled
_LEAST_STEPS_BETWEEN_MOVES = 16


class Format(NamedTuple):
    """A type that the kernels read. The buffer of a block type holds its bytes."""

    name: str
    element: torch.dtype
    block: Any = None

    def for_kernel(self, rows: Tensor) -> Any:
        return rows if self.block is None else rows.numpy().view(self.block)


FORMATS = {
    name: Format(name, getattr(torch, name))
    for name in ("float32", "float16", "bfloat16", "float8_e4m3fn")
} | {NAMES[code]: Format(NAMES[code], torch.uint8, DTYPES[code]) for code in BLOCKS}


def _gathered(buffer: Tensor, table: Tensor) -> Tensor:
    """A table numbers the rows of a buffer's first head, as they lie in memory."""
    _, heads, room, _ = buffer.shape
    rows = table[:, None] + room * torch.arange(heads, device="cpu")[:, None]
    return buffer.flatten(0, 2).index_select(0, rows.flatten()).unflatten(0, rows.shape)


class Stored(Source):
    """Rows that lowtri reads as they are: in another format, or picked from a buffer by a table."""

    def __init__(self, rows: Tensor, table: Any, stored: Format, descale: Any, dtype: Any) -> None:
        batch, heads, tokens, width = rows.shape
        if table is not None:
            batch, tokens = table.shape
        if stored.block is not None:
            width = width // stored.block.itemsize * BLOCK
        super().__init__((batch, heads, tokens, width), dtype, "cpu")
        self.rows, self.table, self.format, self.descale = rows, table, stored, descale

    def for_kernel(self) -> Any:
        """With a table, a pool whose pages have one row each."""
        if self.table is None:
            return self.format.for_kernel(self.rows)
        lanes, heads, room, width = self.rows.shape
        shape = ((lanes - 1) * heads + 1) * room, heads, 1, width
        return self.format.for_kernel(self.rows.as_strided(shape, (width, room * width, width, 1)))

    def _write_out(self) -> Tensor:
        rows = self.rows if self.table is None else _gathered(self.rows, self.table)
        if self.format.block is not None:
            rows = torch.compiler.disable(self._dequantised)(rows)
        elif self.descale is not None:
            rows = rows.float() * self.descale
        return rows.to(self.dtype)

    def _dequantised(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(lowtri.convert(self.format.for_kernel(rows), "float32"))

    def _cut(self, rows: slice) -> "Stored":
        if self.table is None:
            return Stored(self.rows[:, :, rows], None, self.format, self.descale, self.dtype)
        return Stored(self.rows, self.table[:, rows], self.format, self.descale, self.dtype)


def as_stored(key: Tensor, value: Tensor) -> tuple[Any, Any, dict[str, Any]] | None:
    """The kernels' K and V, and the rules for reading them, if both stand for stored rows."""
    k, v = intact_source(key, Stored), intact_source(value, Stored)
    if k is None or v is None or k.table is not v.table:
        return None
    rules = {"page_table": k.table, "k_descale": k.descale, "v_descale": v.descale}
    return k.for_kernel(), v.for_kernel(), rules


_SOLE_USER = users_of(torch.empty(1, device="cpu"))


def _kind(keys: Tensor, values: Tensor) -> tuple[Any, ...]:
    """All but their lengths. copy_ would broadcast or convert rows of another kind."""
    (batch, heads, _, width), (v_batch, v_heads, _, v_width) = keys.shape, values.shape
    return batch, v_batch, heads, v_heads, width, v_width, keys.dtype, values.dtype


def _largest(rows: Tensor) -> float:
    return float(rows.abs().nan_to_num_(0, 0).max()) if rows.numel() else 0.0


class Store:
    """K and V, each in a buffer of [lanes, heads, room, width].

    At first a sequence is columns start to end of its own lane. Once sequences have been selected,
    each is a row of `table`, and their new tokens are dealt out to the lanes.

    The layer's `keys` and `values` are views or stand-ins, which anyone may hold or replace. No row
    is written twice while any view of its buffer is held, by autograd or anyone else.
    """

    buffers: list[Tensor]
    start: int
    end: int

    def __init__(self, states: Sequence[Tensor], stored: Format | None, spare_rows: int) -> None:
        self.kind, self.dtypes = _kind(*states), [each.dtype for each in states]
        self.converts = stored is not None and self.dtypes != [stored.element] * 2
        self.formats = [stored or Format("", each) for each in self.dtypes]
        self.descales: list[Any] = [None, None]
        if self.converts and self.formats[0].element == torch.float8_e4m3fn:
            # A power of two, so that rescaling rounds nothing again.
            needed = (_largest(each) * _FP8_HEADROOM / _FP8_LARGEST for each in states)
            self.descales = [2.0 ** math.frexp(each)[1] for each in needed]
        self.spare_rows = spare_rows
        self.table: Any = None
        self.lent: Sequence[Tensor] = ()

        empty = []
        for each, (_, element, block) in zip(states, self.formats, strict=True):
            width = each.shape[3] if block is None else each.shape[3] // BLOCK * block.itemsize
            empty.append(each.new_empty((*each.shape[:2], 0, width), dtype=element))
        self._allocate(empty, states[0].shape[2])
        self._write(states)

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in (*self.buffers, self.table) if each is not None)

    @property
    def length(self) -> int:
        return int(self.end - self.start if self.table is None else self.table.shape[1])

    def last(self, count: int) -> list[Tensor]:
        table, rows = self.table, self.buffers
        if table is None:
            first = max(self.end - count, self.start)
            # Detached, they can enter a graph in any mode, and leave the buffers out of it.
            rows = [each.narrow(2, first, self.end - first).detach() for each in rows]
            if not self.converts:
                return rows
        elif count < table.shape[1]:
            table = table[:, table.shape[1] - count :]
        sides = zip(rows, self.formats, self.descales, self.dtypes, strict=True)
        return [stand_in(Stored(each, table, *how)) for each, *how in sides]

    def lend(self) -> Sequence[Tensor]:
        self.lent = self.last(self.length)
        return self.lent

    def holds(self, keys: Any, values: Any) -> bool:
        """Whether these are what it lent, and still mean its rows."""
        if not (self.lent and keys is self.lent[0] and values is self.lent[1]):
            return False
        if type(keys) is Tensor:
            return not (keys.requires_grad or values.requires_grad)
        return bool(keys.source.is_intact() and values.source.is_intact())

    def step(self, keys: Tensor, values: Tensor) -> bool:
        """Appends the usual token and lends anew, with few calls. False if it has done nothing."""
        is_plain = self.table is None and not self.converts and self.end < self.capacity
        if not (is_plain and keys.shape[-2] == 1 and [keys.dtype, values.dtype] == self.dtypes):
            return False
        usual: Any = *self.buffers, keys, values, self.end + 1, None, None, None, None
        if not _native.append_directly(_context.current(), *usual):  # it checks the shapes
            return False
        self.end += 1
        self.lent = self.last(self.end)
        return True

    def append(self, *states: Tensor) -> bool:
        """False if they do not fit beside the present rows."""
        if _kind(*states) != self.kind or (self.descales[0] and self._would_saturate(states)):
            return False
        count = states[0].shape[2]
        if self.table is not None:
            self._deal_out(states)
        else:
            if self.end + count > self.capacity:
                self._move(count)
            self._write(states)
        return True

    def select(self, pick: Callable[[Tensor], Tensor]) -> bool:
        """Applies `pick` to the batch, and copies no row. False if a table cannot say it."""
        keys, values = self.buffers
        if not keys.is_cpu or keys.shape[:2] != values.shape[:2]:
            return False
        self.table = pick(self._numbers(self.start, self.end) if self.table is None else self.table)
        self.kind = len(self.table), len(self.table), *self.kind[2:]
        return True

    def keep(self, count: int, but_the_last: int = 0) -> None:
        end = self.length - but_the_last
        if self.table is not None:
            self.table = self.table[:, max(end - count, 0) : end]
            return
        self.end -= but_the_last
        self.start = max(self.start, self.end - count)
        if self.buffers[0].shape[2] > 2 * self._room_for(count):  # after a long prompt
            self._move(0)

    def close_if_shared(self) -> None:
        """Drops its views. If someone holds another, the next rows will go to new buffers."""
        self.lent = ()
        if self.table is None and max(map(users_of, self.buffers)) > _SOLE_USER:
            self.capacity = self.end

    def _would_saturate(self, states: Sequence[Tensor]) -> bool:
        sides = zip(states, self.descales, strict=True)
        return any(_largest(each) > descale * _FP8_LARGEST for each, descale in sides)

    def _numbers(self, start: int, end: int) -> Tensor:
        """The table of these columns of each lane."""
        lanes, heads, room, _ = self.buffers[0].shape
        firsts = np.arange(lanes, dtype=np.int32)[:, None] * (heads * room)
        return torch.from_numpy(firsts + np.arange(start, end, dtype=np.int32))

    def _deal_out(self, states: Sequence[Tensor]) -> None:
        batch, _, count, _ = states[0].shape
        if self.end + math.ceil(batch / len(self.buffers[0])) * count > self.capacity:
            self._move(batch * (count + _LEAST_STEPS_BETWEEN_MOVES))
        lanes, start = len(self.buffers[0]), self.end
        each = math.ceil(batch / lanes)
        if unused := lanes * each - batch:
            states = [torch.nn.functional.pad(x, (0, 0, 0, 0, 0, 0, 0, unused)) for x in states]
        self._write([x.unflatten(0, (lanes, each)).transpose(1, 2).flatten(2, 3) for x in states])
        new = self._numbers(start, self.end).view(lanes * each, count)
        self.table = torch.cat([self.table, new[:batch]], 1)

    def _room_for(self, count: int) -> int:
        return count + max(self.spare_rows, count // 8)

    def _allocate(self, kept: list[Tensor], coming: int) -> None:
        """New buffers, never the old ones rearranged: layers that share keys still read those."""
        self.start, self.end = 0, kept[0].shape[2]
        self.capacity = self._room_for(self.end + coming)
        with torch.inference_mode(False):  # so that they can be written in either mode
            self.buffers = [x.new_empty((*x.shape[:2], self.capacity, x.shape[3])) for x in kept]
        for buffer, rows in zip(self.buffers, kept, strict=True):
            buffer[:, :, : self.end] = rows

    def _move(self, coming: int) -> None:
        """Leaves behind the rows that no sequence has any longer. Shared ones stay shared."""
        if self.table is None:
            self._allocate([each[:, :, self.start : self.end] for each in self.buffers], coming)
            return
        used, table = self.table.unique(return_inverse=True)
        self._allocate([_gathered(each, used[None]) for each in self.buffers], coming)
        self.table = table.int()

    def _write(self, states: Sequence[Tensor]) -> None:
        start, count = self.end, states[0].shape[2]
        end = self.end = start + count
        sides = zip(self.buffers, states, self.formats, self.descales, strict=True)
        for buffer, new, stored, descale in sides:
            # Through `data`, so that autograd does not take the rows that it saved to have changed.
            if not self.converts:
                buffer.data.narrow(2, start, count).copy_(new)
            elif new.numel():
                rows, new = stored.for_kernel(buffer.data), exposed(new)
                lowtri.cache_append(rows, None, new, None, cache_lens=end, k_descale=descale)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lent": ()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        with torch.inference_mode(False):  # it may have been copied in inference mode
            self.buffers = [x.clone() if x.is_inference() else x for x in self.buffers]
