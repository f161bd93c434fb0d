"""What a peer is asked to compute, and what its module offers in return.

A peer's module has `TYPES`, `version()` and `forms(problem)`, which yields each way that the peer
can be called, likeliest winner first.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import data
import numpy as np
from answer import Answer
from data import Array
from native import Shape


@dataclass
class Problem:
    shape: Shape
    kind: str
    threads: int
    q: Array  # all three are [batch, heads, tokens, width]
    k: Array
    v: Array
    answer: Answer

    @property
    def is_square(self) -> bool:
        """Whether a plain causal flag, which lines up the first row and column, says it all."""
        shape = self.shape
        return shape.causal and shape.queries == shape.keys and not (shape.window or shape.biased)

    def copies(self, k: Array, v: Array) -> list[tuple[Array, Array]]:
        """One cache for prefill. For decoding, enough that each comes from memory."""
        count = -(-data.ROTATION_BYTES // (k.nbytes + v.nbytes)) if self.shape.is_step else 1
        return list(
            zip(*(data.aligned((count, *x.shape), x.dtype, x) for x in (k, v)), strict=True)
        )

    @functools.cached_property
    def caches(self) -> list[tuple[Array, Array]]:
        return self.copies(self.k, self.v)

    def queries(self, folded: bool = False) -> Array:
        """Folding makes the heads of a GQA group into rows of one head."""
        heads = self.shape.kv_heads if folded else self.shape.heads
        return data.aligned_copy(self.q).reshape(self.shape.batch, heads, -1, self.shape.width)

    def mask(self, folded: bool = False) -> Array | None:
        """Additive float32, [1, heads or 1, rows, keys]; None if it would add nothing."""
        shape = self.shape
        seen = data.visible_pairs(shape, data.visibility_of(shape))
        bias = data.bias_of(shape, self.kind)
        if bias is not None:
            mask = np.where(seen, data.widen(bias), -np.inf).astype(np.float32)
            return mask.reshape(1, shape.kv_heads if folded else shape.heads, -1, shape.keys)
        if seen.all():
            return None
        mask = np.where(seen, np.float32(0), np.float32(-np.inf))
        return np.tile(mask, (1, 1, shape.group if folded else 1, 1))

    def foldings(self) -> list[bool]:
        """A square prefill gains nothing from folding, and would lose its causal flag."""
        if self.shape.group == 1 or (self.shape.causal and self.shape.queries == self.shape.keys):
            return [False]
        return [True, False]


@dataclass
class Runner:
    run: Callable[[Any], object]  # takes one of `caches`
    caches: Sequence[Any]
    output: Callable[[], Array]  # of the last run, head-major
    remark: str = ""


Form = tuple[str, Callable[[], Runner]]
