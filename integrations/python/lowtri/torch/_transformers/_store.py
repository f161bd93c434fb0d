"""One layer's keys, or its values, in a buffer with room to grow."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

import lowtri
from lowtri import _context, _native
from lowtri._dtypes import BLOCK, BLOCKS, DTYPES, NAMES
from lowtri.torch._transformers._stand_in import Source, exposed, intact_source, stand_in

_FP8_LARGEST = 448.0
_FP8_HEADROOM = 8  # how far later tokens may outgrow the present ones before all are rescaled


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


class Stored(Source):
    """Rows in a format other than the model's. lowtri reads them as they are."""

    def __init__(self, rows: Tensor, stored: Format, descale: float | None, dtype: Any) -> None:
        *outer, width = rows.shape
        if stored.block is not None:
            width = width // stored.block.itemsize * BLOCK
        super().__init__((*outer, width), dtype, "cpu")
        self.rows, self.format, self.descale = rows, stored, descale

    def _write_out(self) -> Tensor:
        if self.format.block is not None:
            wide = torch.compiler.disable(self._dequantised)()
        elif self.descale is not None:
            wide = self.rows.float() * self.descale
        else:
            wide = self.rows
        return wide.to(self.dtype)

    def _dequantised(self) -> Tensor:
        return torch.from_numpy(lowtri.convert(self.format.for_kernel(self.rows), "float32"))

    def _cut(self, rows: slice) -> "Stored":
        return Stored(self.rows[:, :, rows], self.format, self.descale, self.dtype)


def _users_of(tensor: Tensor) -> int:
    """Grows by one for each tensor on the same memory. PyTorch has no public way to ask."""
    return int(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata))


_SOLE_USER = _users_of(torch.empty(1, device="cpu"))


class Store:
    """Rows start to end of a buffer, in the model's own type.

    The layer's `keys` or `values` is a view of them, which models and transformers may replace at
    will. So each change is given what the layer now holds, and begins again from that if it must.
    No row is written twice while any view of the buffer is held, by autograd or anyone else.
    """

    def __init__(self, spare_rows: int) -> None:
        self.spare_rows = spare_rows
        self.buffer = torch.empty(0, 0)
        self.start = self.end = self.capacity = 0
        self.lent: Tensor | None = None

    def holds(self, held: Tensor | None) -> bool:
        return held is self.lent and held is not None and not held.requires_grad

    def last(self, count: int) -> Tensor:
        count = min(count, self.end - self.start)
        # Detached, it can enter a graph in any mode, and leaves the buffer out of it.
        return self.buffer.narrow(-2, self.end - count, count).detach()

    def lend(self) -> Tensor:
        self.lent = self.last(self.end)
        return self.lent

    def append(self, held: Tensor, new: Tensor) -> None:
        if not (self.holds(held) and self._takes(new)):
            self._restart(torch.cat([exposed(held), new], -2) if held.numel() else new)
            return
        count = new.shape[-2]
        if self.end + count > self.capacity:
            self._move(count)
        self._write(new)

    def close_if_shared(self) -> None:
        """Drops its view. If someone holds another, the next rows will go to a new buffer."""
        self.lent = None
        if _users_of(self.buffer) > _SOLE_USER:
            self.capacity = self.end

    def keep_last(self, count: int) -> None:
        self.start = max(self.start, self.end - count)
        if self.buffer.shape[-2] > 2 * self._room_for(count):  # after a long prompt
            self._move(0)

    def select(self, sequences: Tensor) -> None:
        kept = self.buffer[..., self.start : self.end, :]
        self._allocate(kept, (len(sequences), *kept.shape[1:]), 0)
        self.end = kept.shape[-2]
        for place, sequence in enumerate(sequences.tolist()):
            self.buffer[place, ..., : self.end, :] = kept[sequence]

    def _room_for(self, count: int) -> int:
        return count + max(self.spare_rows, count // 8)

    def _allocate(self, like: Tensor, shape: tuple[int, ...], coming: int) -> None:
        """A new buffer, never the old one rearranged: layers that share keys still read that."""
        self.capacity = self._room_for(shape[-2] + coming)
        with torch.inference_mode(False):  # so that it can be written in either mode
            size = (*shape[:-2], self.capacity, shape[-1])
            self.buffer = torch.empty(size, dtype=like.dtype, device=like.device)
        self.start = self.end = 0

    def _move(self, coming: int) -> None:
        kept = self.buffer[..., self.start : self.end, :]
        self._allocate(kept, kept.shape, coming)
        self.end = kept.shape[-2]
        self.buffer[..., : self.end, :] = kept

    def _takes(self, new: Tensor) -> bool:
        """Whether `new` fits beside the present rows. copy_ would broadcast or convert it."""
        have, given = self.buffer.shape, new.shape
        return bool((have[:-2], have[-1], self.buffer.dtype) == (given[:-2], given[-1], new.dtype))

    def _restart(self, rows: Tensor) -> None:
        self._allocate(rows, rows.shape, 0)
        self._write(rows)

    def _write(self, new: Tensor) -> None:
        count = new.shape[-2]
        # Through `data`, so that autograd does not take the rows that it saved to have changed.
        self.buffer.data.narrow(-2, self.end, count).copy_(new)
        self.end += count

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.buffer.is_inference():  # it was copied in inference mode
            with torch.inference_mode(False):
                self.buffer = self.buffer.clone()


def append_both(stores: tuple[Store, ...], keys: Tensor, values: Tensor) -> bool:
    """The usual step, in one call of C, which checks the shapes. False if it has done nothing."""
    key_store, value_store = stores
    key_buffer, value_buffer = key_store.buffer, value_store.buffer
    end = key_store.end + keys.shape[-2]
    if not (
        end <= min(key_store.capacity, value_store.capacity)
        and key_store.end == value_store.end
        and keys.dtype is values.dtype is key_buffer.dtype is value_buffer.dtype
    ):
        return False
    usual = key_buffer, value_buffer, keys, values, end, None, None, None, None
    if not _native.append_directly(_context.current(), *usual):
        return False
    key_store.end = value_store.end = end
    return True


class ConvertingStore(Store):
    """The same in another format. Its views are stand-ins that have the model's type."""

    def __init__(self, spare_rows: int, stored: Format) -> None:
        super().__init__(spare_rows)
        self.format = stored
        self.descale: float | None = None
        self.given: tuple[Any, ...] = ()  # the type, batch, heads and width of what was appended

    def holds(self, held: Tensor | None) -> bool:
        return held is self.lent and intact_source(held, Stored) is not None

    def last(self, count: int) -> Tensor:
        return stand_in(Stored(super().last(count), self.format, self.descale, self.given[0]))

    def _takes(self, new: Tensor) -> bool:
        if (new.dtype, *new.shape[:2], new.shape[-1]) != (
            self.given[0],
            len(self.buffer),
            *self.given[1:],
        ):
            return False
        return self.descale is None or _largest(new) <= self.descale * _FP8_LARGEST

    def _restart(self, rows: Tensor) -> None:
        name, element, block = self.format
        width = rows.shape[-1]
        if rows.ndim != 4 or not rows.is_cpu or (block is not None and width % BLOCK):
            raise ValueError(
                f"lowtri.torch.Cache cannot hold states of shape {tuple(rows.shape)} on "
                f"{rows.device} as {name}. It needs [batch, heads, tokens, width] on the CPU, and "
                f"for a type of blocks a width that is a multiple of {BLOCK}."
            )
        if element == torch.float8_e4m3fn:
            # A power of two, so that rescaling rounds nothing again.
            self.descale = 2.0 ** math.frexp(_largest(rows) * _FP8_HEADROOM / _FP8_LARGEST)[1]
        self.given = (rows.dtype, rows.shape[1], width)
        stored_width = width if block is None else width // BLOCK * block.itemsize
        self._allocate(rows.new_empty(0, dtype=element), (*rows.shape[:3], stored_width), 0)
        self._write(rows)

    def _write(self, new: Tensor) -> None:
        self.end += new.shape[2]
        if new.numel():
            buffer = self.format.for_kernel(self.buffer.data)
            lowtri.cache_append(
                buffer, None, new, None, cache_lens=self.end, k_descale=self.descale
            )


def _largest(rows: Tensor) -> float:
    return float(rows.abs().nan_to_num_(0, 0).max()) if rows.numel() else 0.0
