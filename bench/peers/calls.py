"""A lowtri call that is checked and ready to time, and its share of the machine's limit."""

import math
import statistics
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import repeat
from typing import Any, Literal

import data
import native
import numpy as np
from answer import Answer
from data import Array
from native import Attention, Shape, ffi, shim

import lowtri
from lowtri.compare._timing import Sampler, seconds_per_call

PAGE_SIZE = 16
Layout = Literal["head-major", "token-major", "paged"]


class Call:
    """`rules` go to lowtri, in place of the shape's own, and `visibility` says what they mean."""

    def __init__(
        self,
        shape: Shape,
        kind: str = "f32",
        *,
        rules: Mapping[str, Any] | None = None,
        visibility: data.Visibility | None = None,
        layout: Layout = "head-major",
        rotates: bool | None = None,
        precision: str = "default",
    ) -> None:
        self.shape, self.kind = shape, kind
        self._layout = "token-major" if shape.token_major else layout
        self.rotates = shape.is_step if rotates is None else rotates
        window = (shape.window - 1, 0) if shape.window else None
        own: dict[str, Any] = {"causal": shape.causal, "window": window}
        own["bias"] = data.bias_of(shape, kind)
        self._rules = own if rules is None else dict(rules)
        self.bias = self._rules.get("bias")
        if precision != "default":
            self._rules["precision"] = precision
        axes = (0, 2, 1, 3) if shape.token_major else (0, 1, 2, 3)
        extents = tuple((shape.batch, shape.heads, shape.queries, shape.width)[i] for i in axes)
        q = data.normal(math.prod(extents), data.query_kind(kind), True).reshape(extents)
        out = data.aligned((*extents[:3], shape.value_width), q.dtype)
        self.q, self.out = q.transpose(axes), out.transpose(axes)

        cache = self.k, self.v = self._next_cache()
        self._caches: Iterator[tuple[Array, Array]] = repeat(cache)
        if self.rotates:
            self._caches = (self._next_cache() for _ in repeat(None))
        if layout == "paged":
            table = np.random.default_rng(0).permutation(len(self.k)).astype(np.int32)
            self._rules["page_table"] = table[None]
            self.k, self.v = (np.concatenate(list(pool[table]), axis=1)[None] for pool in cache)

        seen = data.visible_pairs(shape, visibility or data.visibility_of(shape))
        self.pairs = shape.batch * shape.heads * int(seen.sum())
        self.flops = 2 * (shape.width + shape.value_width) * self.pairs
        self.cache_bytes = self.k.nbytes + (0 if shape.latent_width else self.v.nbytes)
        bias, softcap = self._rules.get("bias"), self._rules.get("softcap")
        self.answer = Answer(self.q, self.k, self.v, seen, bias=bias, softcap=softcap)
        described = self.descriptor()
        described.precision = getattr(shim, f"LOWTRI_PRECISION_{precision.upper()}")
        self.error_bound: float = shim.lowtri_error_bound(described)
        self._run(cache)
        self.check("lowtri")

    def check(self, author: str) -> None:
        """Of the output as it stands, which must come from the first cache."""
        error = self.answer.error(self.out)
        if not error <= self.error_bound:
            raise RuntimeError(
                f"{author} is {error:.1e} from float64 on {self.shape!r} in {self.kind}"
            )

    def _take(self) -> Array:
        take, shape = data.arena(self.kind).take, self.shape
        width = shape.width // native.FORMATS[self.kind].unit_elements
        if self._layout == "paged":
            return take(shape.keys // PAGE_SIZE, shape.kv_heads, PAGE_SIZE, width)
        if self._layout == "token-major":
            return take(shape.batch, shape.keys, shape.kv_heads, width).swapaxes(1, 2)
        return take(shape.batch, shape.kv_heads, shape.keys, width)

    def _next_cache(self) -> tuple[Array, Array]:
        keys, shape = self._take(), self.shape
        if shape.latent_width:
            return keys, keys[..., : keys.shape[-1] * shape.latent_width // shape.width]
        return keys, self._take()

    def _run(self, cache: tuple[Array, Array]) -> None:
        lowtri.attention(self.q, *cache, out=self.out, **self._rules)

    def sample(self) -> float:
        return seconds_per_call(self._run, self._caches)

    def descriptor(self, *cache: Array) -> Attention:
        """The shape's own rules and any bias, for C. By default it reads the first cache."""
        return data.describe(
            *(self.q, *(cache or (self.k, self.v))),
            out=self.out,
            causal=self.shape.causal,
            bias=self.bias,
            has_window_left=self.shape.window > 0,
            window_left=max(self.shape.window - 1, 0),
        )

    def descriptors(self) -> Iterator[Attention]:
        return (self.descriptor(*cache) for cache in self._caches)

    def probes(self) -> dict[str, Sampler]:
        """To take turns with the call. For bf16 the peak is of the dot or FMA, whichever wins."""
        peak = (native.context(), self.kind == "bf16", native.PROBE_SECONDS)
        probes: dict[str, Sampler] = {"peak": partial(shim.lowtri_shim_peak, *peak)}
        if self.rotates:
            memory = ffi.from_buffer(data.bits(data.arena(self.kind).values))
            probes["read"] = partial(shim.lowtri_shim_read, native.context(), memory, len(memory))
        return probes

    def share(self, seconds: float, probed: Mapping[Any, list[float]]) -> tuple[float, str]:
        """The share of the limit, and which limit that is."""
        peak = statistics.median(probed["peak"])
        floors = [(self.flops / peak, f"{peak / 1e9:.0f} GFLOP/s")]
        if self.rotates:
            read = statistics.median(probed["read"])
            floors.append((self.cache_bytes / read, f"{read / 1e9:.0f} GB/s"))
        floor, limit = max(floors)
        return floor / seconds, limit
