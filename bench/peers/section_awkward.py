"""Inputs that a kernel could stumble on, each beside the plainest form of the same work."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any

import data
import native
import numpy as np
import output
import timing
from data import Array
from settings import Settings

import lowtri

Work = Callable[[], Array]
Case = tuple[str, Work, Work]  # its name, the awkward form and the plain one
MOST_DIFFERENCE = 1e-2  # what q8_0 rounds away


def _normal(*extents: int, kind: str = "f32") -> Array:
    return data.normal(int(np.prod(extents)), kind).reshape(extents)


def _attention(q: Array, k: Array, v: Array, **rules: Any) -> Work:
    return partial(lowtri.attention, q, k, v, out=data.aligned(q.shape, q.dtype), **rules)


def _append(kind: str, tokens: int) -> Work:
    new = _normal(1, 8, tokens, 128)
    k, v = (data.aligned_copy(lowtri.convert(new * 0, data.DTYPES[kind])) for _ in "kv")

    def append() -> Array:
        lowtri.cache_append(k, v, new, new, cache_lens=tokens)
        return k

    return append


def _cases() -> Iterator[Case]:
    for tokens in (1, 512):
        name = f"Appending {tokens} x 8 x 128 in q8_0, beside f16"
        yield name, _append("q8_0", tokens), _append("f16", tokens)

    x = _normal(1, 4, 20000, 64)
    window = partial(_attention, x, x, x, causal=True, window=(127, 0))
    mask = np.ones((20000, 1), bool)
    yield "A [queries, 1] mask on a window of 128 at 20k tokens", window(visible=mask), window()

    x, bias = _normal(4, 8, 512, 64), _normal(8, 512, 512)
    permuted = data.aligned_copy(bias.transpose(1, 2, 0)).transpose(2, 0, 1)
    t5 = partial(_attention, x, x, x)
    yield "t5-bias, stored as [queries, keys, heads]", t5(bias=permuted), t5(bias=bias)

    for row, queries in (("decode", 1), ("prefill", 256)):
        q, x = _normal(1, 8, queries, 128), _normal(1, 2, 2048, 128)
        turned = data.aligned_copy(x.swapaxes(2, 3)).swapaxes(2, 3)
        yield f"A transposed K in {row}", _attention(q, turned, x), _attention(q, x, x)
        yield f"A transposed V in {row}", _attention(q, x, turned), _attention(q, x, x)
        tiny, zeros = x.copy(), x.copy()
        tiny[..., ::2] *= np.float32(1e-40)
        zeros[..., ::2] = 0
        name = f"Subnormals in K and V in {row}, beside zeros"
        yield name, _attention(q, tiny, tiny), _attention(q, zeros, zeros)


def _sampler(work: Work) -> timing.Sampler:
    return partial(timing.sample, lambda _: work(), repeat(None))


def run(settings: Settings) -> None:
    output.heading("Awkward inputs: time over the plain form's", "Input", "Time", "99% interval")
    for name, awkward, plain in _cases():
        theirs, expected = data.widen(awkward()), data.widen(plain())
        if not np.linalg.norm(theirs - expected) < MOST_DIFFERENCE * np.linalg.norm(expected):
            raise RuntimeError(f"the two forms disagree: {name}")
        samplers = {"awkward": _sampler(awkward), "plain": _sampler(plain)}
        samples = timing.interleave(samplers, settings.effort, native.MIN_ROUNDS)
        output.row(name, *output.ratio_cells(native.paired_ratio(*samples.values())))
