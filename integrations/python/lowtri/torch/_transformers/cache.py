"""lowtri.torch.Cache."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling
from transformers import cache_utils

from lowtri._dtypes import BLOCK, type_name
from lowtri._tensors import watch_test
from lowtri.torch._routing import learns
from lowtri.torch._transformers import require_supported_version
from lowtri.torch._transformers._internals import CONCATENATING_LAYERS, is_stock_layer
from lowtri.torch._transformers._stand_in import exposed
from lowtri.torch._transformers._store import FORMATS, Format, Store

require_supported_version()

_SHORT_NAMES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "fp8": "float8_e4m3fn"}
_SPARE_ROWS = 128
# With fewer keys and bytes of K, concatenating costs less than keeping views and tables does.
_SHORT_TOKENS, _SHORT_BYTES = 256, 2**20
_is_watched = watch_test()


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
    store: Any = None
    may_be_saved = False  # by autograd, which needs the keys even if only the queries learn

    def _unshare(self) -> None:
        """The compiler cannot follow a page table."""
        if self.store is not None and not self.store.converts:
            self.keys, self.values = exposed([self.keys, self.values])

    def get_seq_length(self) -> Any:
        if is_compiling():
            self._unshare()
        return super().get_seq_length()  # type: ignore[misc]

    def update(self: Any, keys: Tensor, values: Tensor, *args: Any, **kwargs: Any) -> Any:
        store, is_followed = self.store, is_dynamo_compiling() or torch.is_grad_enabled()
        is_usual = store is not None and not (is_followed or self.may_be_saved or self.is_sliding)
        if is_usual and store.holds(self.keys, self.values) and store.step(keys, values):
            self.keys, self.values = store.lent
            return self.keys, self.values

        if compiling := is_compiling():
            self._unshare()
        in_graph = learns(keys, values, self.keys, self.values)
        is_regular = keys.ndim == values.ndim == 4 and keys.shape[2] == values.shape[2]
        if self.format is not None and self.format.element != keys.dtype:
            _check_conversion(self.format, keys, values, in_graph, is_regular)
            if compiling:
                return torch.compiler.disable(self._append)(keys, values)
        elif in_graph or not is_regular or compiling or _is_watched():
            # Autograd and tracers need each step's keys to stay as they were.
            return super().update(keys, values, *args, **kwargs)  # type: ignore[misc]
        return self._append(keys, values)

    def _append(self: Any, keys: Tensor, values: Tensor) -> tuple[Tensor, ...]:
        if self.may_be_saved:
            self._spare_held_rows()
        self.may_be_saved = torch.is_grad_enabled()
        if not (self._store_is_current() and self.store.append(keys, values)):
            self._restart(exposed([keys, values]))

        result = None
        if self.is_sliding:
            self.cumulative_length += keys.shape[2]
            result = self.store.last(self.sliding_window - 1 + keys.shape[2])
            if not getattr(self, "record_past", False):
                self.store.keep(self.sliding_window - 1)
        elif self.store.converts:
            result = self.store.last(self.store.length)  # what another attention widens is not kept
        self.keys, self.values = self.store.lend()
        return tuple(result or self.store.lent)

    def _restart(self: Any, states: Sequence[Tensor]) -> None:
        """Models and transformers may replace `keys` and `values`, which are then the truth."""
        if not self.is_initialized:
            self.lazy_initialization(*states)
        if self.keys.numel():
            states = [torch.cat(x, 2) for x in zip((self.keys, self.values), states, strict=True)]
        spare = min(_SPARE_ROWS, self.sliding_window // 4 + 4) if self.is_sliding else _SPARE_ROWS
        self.store = Store(states, self.format, spare)

    def _store_is_current(self) -> bool:
        return self.store is not None and self.store.holds(self.keys, self.values)

    def _spare_held_rows(self) -> None:
        if self._store_is_current():
            self.keys = self.values = None  # so that only others' views count
            self.store.close_if_shared()
            self.keys, self.values = self.store.lend()

    def crop(self: Any, *args: Any, **kwargs: Any) -> None:
        current, length = self._store_is_current(), self.get_seq_length()
        super().crop(*args, **kwargs)  # type: ignore[misc]
        if not current:
            return
        removed, kept = length - self.get_seq_length(), self.keys.shape[2]
        if removed + kept > self.store.length:
            return  # a sliding layer, cropped past what it recorded: begin again from what is left
        self.store.keep(kept, but_the_last=removed)
        self.keys, self.values = self.store.lend()
        if removed:
            self._spare_held_rows()

    def _select(self: Any, pick: Callable[[Tensor], Tensor]) -> None:
        if not self.get_seq_length():
            return
        if self._store_is_current() and self.store.select(pick):
            self.keys, self.values = self.store.lend()
        else:
            self.keys, self.values, self.store = pick(self.keys), pick(self.values), None

    def reorder_cache(self, beam_idx: Tensor) -> None:
        self._select(lambda rows: rows.index_select(0, beam_idx.to(rows.device)))
        if hasattr(self, "conv_states"):
            cache_utils.LinearAttentionLayer.reorder_cache(self, beam_idx)

    def batch_repeat_interleave(self, repeats: int) -> None:
        self._select(lambda rows: rows.repeat_interleave(repeats, 0))

    def batch_select_indices(self, indices: Any) -> None:
        self._select(lambda rows: rows[indices, ...])

    def reset(self) -> None:
        self.store = None
        super().reset()  # type: ignore[misc]

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle would give each view memory of its own.
        dropped = ("keys", "values") if self._store_is_current() else ("store",)
        return _blank_layer, (type(self).__bases__[1],), vars(self) | dict.fromkeys(dropped)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if self.store is not None:
            self.keys, self.values = self.store.lend()


def _check_conversion(to: Format, k: Tensor, v: Tensor, in_graph: bool, is_regular: bool) -> None:
    if in_graph:
        raise ValueError(
            f"lowtri.torch.Cache passes no gradient through {to.name}: "
            "call the model under torch.no_grad()"
        )
    unit = 1 if to.block is None else BLOCK
    if not (is_regular and k.is_cpu) or k.shape[3] % unit or v.shape[3] % unit:
        raise ValueError(
            f"lowtri.torch.Cache cannot hold K and V of {tuple(k.shape)} and {tuple(v.shape)} on "
            f"{k.device} as {to.name}. It needs [batch, heads, tokens, width] on the CPU, and for "
            f"a type of blocks a width that is a multiple of {BLOCK}."
        )


def _bytes_of(layer: Any) -> int:
    if isinstance(layer, _InPlace) and layer._store_is_current():
        return int(layer.store.nbytes)
    held = (getattr(layer, name, None) for name in ("keys", "values"))
    return sum(each.nbytes for each in held if each is not None)


@functools.cache
def _in_place_class(stock: type) -> type:
    return type(f"InPlace{stock.__name__}", (_InPlace, stock), {})


def _blank_layer(stock: type) -> Any:
    return object.__new__(_in_place_class(stock))


def _in_place(layer: Any, stored: Format | None) -> Any:
    stock = type(layer)
    if is_stock_layer(layer) and stock.__name__ in CONCATENATING_LAYERS:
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

    _is_short = False  # it has transformers' own layers for now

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
        super().__init__(config=config)
        # The layer count in an encoder-decoder's config may be the encoder's.
        self._append_in_place(_format_of(dtype), getattr(config, "is_encoder_decoder", False))

    def _append_in_place(self: Any, stored: Format | None = None, grows: bool = False) -> None:
        self._is_short = False
        self.layers[:] = [_in_place(layer, stored) for layer in self.layers]
        if grows or self.layer_class_to_replicate:
            self.layer_class_to_replicate = functools.partial(_full_layer, stored)

    def get_mask_sizes(self, query_length: Any, layer_idx: int) -> Any:
        """Models ask this once a step, before their layers run."""
        sizes = super().get_mask_sizes(query_length, layer_idx)
        if self._is_short and not is_compiling():
            keys = getattr(self.layers[layer_idx], "keys", None) if layer_idx < len(self) else None
            if sizes[0] >= _SHORT_TOKENS or (keys is not None and keys.nbytes >= _SHORT_BYTES):
                self._append_in_place()
        return sizes

    @property
    def nbytes(self) -> int:
        """The memory that K and V take, with the room left for more tokens."""
        return sum(map(_bytes_of, self.layers))


def adopt(cache: Any, once_long: bool) -> None:
    """Makes a Cache of transformers' default one, and leaves any other as it is."""
    if type(cache) is cache_utils.DynamicCache:
        cache.__class__, cache._is_short = Cache, once_long
        if not once_long:
            cache._append_in_place()


def can_repeat(cache: Any) -> bool:
    """Whether reorder_cache may give it more sequences. A model's own layers might not take it."""
    return type(cache) is Cache and all(
        isinstance(each, _InPlace) or is_stock_layer(each) for each in cache.layers
    )
