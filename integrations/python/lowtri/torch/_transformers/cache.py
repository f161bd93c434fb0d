"""lowtri.torch.Cache."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import cache_utils

from lowtri._dtypes import type_name
from lowtri._tensors import watch_test
from lowtri.torch._routing import learns
from lowtri.torch._transformers import require_supported_version
from lowtri.torch._transformers._stand_in import exposed
from lowtri.torch._transformers._store import FORMATS, ConvertingStore, Format, Store, append_both

require_supported_version()

_SHORT_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}
_SPARE_ROWS = 128
_is_watched = watch_test()
# Those of transformers' layers that keep K and V by plain concatenation.
_CONCATENATING = {
    "DynamicLayer",
    "DynamicSlidingWindowLayer",
    "LinearAttentionAndFullAttentionLayer",
    "LinearAttentionAndSlidingWindowAttentionLayer",
}


def _format_of(dtype: Any) -> Format | None:
    if dtype is None:
        return None
    name = (
        type_name(dtype) if isinstance(dtype, np.dtype) else getattr(dtype, "__name__", str(dtype))
    )
    name = name.removeprefix("torch.")
    if (found := FORMATS.get(_SHORT_NAMES.get(name, name))) is None:
        choices = ", ".join(FORMATS)
        raise ValueError(f"dtype is {dtype!r}, but lowtri.torch.Cache holds one of {choices}")
    return found


class _InPlace:
    """Mixed into one of transformers' layers, which still decides what is kept and what is seen."""

    keys: Any
    values: Any
    cumulative_length: int
    format: Format | None = None
    stores: tuple[Store, ...] = ()
    may_be_saved = False  # by autograd, which needs the keys even if only the queries learn

    def update(self: Any, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> Any:
        in_graph = learns(keys, values, self.keys, self.values)
        if self.format is not None and self.format.element != keys.dtype:
            if in_graph:
                raise ValueError(
                    f"lowtri.torch.Cache passes no gradient through {self.format.name}: "
                    "call the model under torch.no_grad()"
                )
            if torch.compiler.is_compiling():
                return torch.compiler.disable(self._append)(keys, values)
        elif in_graph or torch.compiler.is_compiling() or _is_watched():
            # Autograd and tracers need each step's keys to stay as they were.
            return super().update(keys, values, *args, **kwargs)  # type: ignore[misc]
        return self._append(keys, values)

    def _append(self: Any, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if self.may_be_saved:
            self._spare_held_rows()
        self.may_be_saved = torch.is_grad_enabled()
        if not (self._stores_are_current() and append_both(self.stores, keys, values)):
            self._append_each(exposed(keys), exposed(values))
        key_store, value_store = self.stores

        if self.is_sliding:
            self.cumulative_length += keys.shape[-2]
            seen = self.sliding_window - 1 + keys.shape[-2]
            result = key_store.last(seen), value_store.last(seen)
            if not getattr(self, "record_past", False):
                for store in self.stores:
                    store.keep_last(self.sliding_window - 1)
            self._lend()
            return result
        self._lend()
        if type(key_store) is type(value_store) is Store:
            return self.keys, self.values
        # Views of their own, so that what another attention widens is not kept.
        return key_store.last(key_store.end), value_store.last(value_store.end)

    def _append_each(self: Any, keys: Tensor, values: Tensor) -> None:
        if not self.is_initialized:
            self.lazy_initialization(keys, values)
        if not self.stores:
            self.stores = self._new_store(keys), self._new_store(values)
        self.stores[0].append(self.keys, keys)
        self.stores[1].append(self.values, values)

    def _new_store(self: Any, states: Tensor) -> Store:
        spare = min(_SPARE_ROWS, self.sliding_window // 4 + 4) if self.is_sliding else _SPARE_ROWS
        if self.format is None or self.format.element == states.dtype or not states.shape[-1]:
            return Store(spare)
        return ConvertingStore(spare, self.format)

    def _lend(self) -> None:
        self.keys, self.values = self.stores[0].lend(), self.stores[1].lend()

    def _spare_held_rows(self) -> None:
        for name, store in zip(("keys", "values"), self.stores, strict=False):
            if store.holds(getattr(self, name)):
                setattr(self, name, None)  # so that only others' views count
                store.close_if_shared()
                setattr(self, name, store.lend())

    def _stores_are_current(self) -> bool:
        stores = self.stores
        return bool(stores) and stores[0].holds(self.keys) and stores[1].holds(self.values)

    def crop(self: Any, *args: Any, **kwargs: Any) -> None:
        current, length = self._stores_are_current(), self.get_seq_length()
        super().crop(*args, **kwargs)  # type: ignore[misc]
        if not current:
            return
        removed, kept = length - self.get_seq_length(), self.keys.shape[-2]
        if removed + kept > self.stores[0].end - self.stores[0].start:
            return  # a sliding layer, cropped past what it recorded: begin again from what is left
        for store in self.stores:
            store.end -= removed
            store.keep_last(kept)
        self._lend()
        if removed:
            self._spare_held_rows()

    def _select(self, sequences: Any) -> bool:
        """Picks sequences without converting them. False if the stores are not current."""
        if not self._stores_are_current():
            return False
        for store in self.stores:
            store.select(torch.arange(len(store.buffer))[sequences])
        self._lend()
        return True

    def reorder_cache(self: Any, beam_idx: Tensor) -> None:
        if not self._select(beam_idx.cpu()):
            super().reorder_cache(beam_idx)  # type: ignore[misc]
        elif hasattr(self, "conv_states"):
            cache_utils.LinearAttentionLayer.reorder_cache(self, beam_idx)

    def reset(self) -> None:
        self.stores = ()
        super().reset()  # type: ignore[misc]

    @property
    def nbytes(self) -> int:
        if self._stores_are_current():
            return sum(store.buffer.nbytes for store in self.stores)
        return _bytes_of(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank_layer, (type(self).__bases__[1],), vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self._stores_are_current():  # pickle gives each view memory of its own
            self._lend()


def _bytes_of(layer: Any) -> int:
    held = (getattr(layer, name, None) for name in ("keys", "values"))
    return sum(each.nbytes for each in held if each is not None)


@functools.cache
def _in_place_class(stock: type) -> type:
    return type(f"InPlace{stock.__name__}", (_InPlace, stock), {})


def _blank_layer(stock: type) -> Any:
    return object.__new__(_in_place_class(stock))


def _in_place(layer: Any, stored: Format | None) -> Any:
    stock = type(layer)
    if stock.__name__ in _CONCATENATING and stock.__module__ == cache_utils.__name__:
        ours = _blank_layer(stock)
        vars(ours).update(vars(layer), format=stored)
        return ours
    if stored is not None and isinstance(layer, cache_utils.CacheLayerMixin):
        raise ValueError(
            f"lowtri.torch.Cache cannot hold a {stock.__name__} as {stored.name}: leave dtype out"
        )
    return layer


def _full_layer(stored: Format | None) -> Any:
    return _in_place(cache_utils.DynamicLayer(), stored)


class Cache(cache_utils.DynamicCache):  # type: ignore[misc, unused-ignore]
    """A transformers cache that appends in place, and may hold K and V in a smaller type.

    Args:
        config: The model's. It says which layers slide. For an encoder-decoder, the result is an
            EncoderDecoderCache of two of these.
        dtype: "f16", "bf16", "fp8", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0" or "iq4_nl", or the
            torch or lowtri type of that name. By default, the model's own.
        offloading: Must be false. Some models pass it when they rebuild a cache.
    """

    def __new__(cls, config: Any = None, dtype: Any = None, *, offloading: bool = False) -> Any:
        if not getattr(config, "is_encoder_decoder", False):
            return super().__new__(cls)
        own = super().__new__(cls)
        cls.__init__(own, config, dtype, offloading=offloading)
        return cache_utils.EncoderDecoderCache(own, cls(None, dtype))

    def __init__(self, config: Any = None, dtype: Any = None, *, offloading: bool = False) -> None:
        if offloading:
            raise ValueError("lowtri.torch.Cache lives on the CPU, and cannot be offloaded")
        if config is not None and not hasattr(config, "get_text_config"):
            raise TypeError(
                f"lowtri.torch.Cache needs a model's config, not {type(config).__name__}"
            )
        stored = _format_of(dtype)
        super().__init__(config=config)
        self.layers: list[Any] = [_in_place(layer, stored) for layer in self.layers]
        # The layer count in an encoder-decoder's config may be the encoder's.
        if config is None or config.is_encoder_decoder or not self.layers:
            self.layer_class_to_replicate = functools.partial(_full_layer, stored)

    @property
    def nbytes(self) -> int:
        """The memory that K and V take, with the room left for more tokens."""
        return sum(x.nbytes if isinstance(x, _InPlace) else _bytes_of(x) for x in self.layers)
