"""Awkward inputs, and masks as hosts write them, each beside the plainest form of the same work."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, cycle
from typing import Any

import data
import numpy as np
from data import Array
from settings import Settings

import lowtri
from lowtri.compare._table import Table
from lowtri.compare._timing import interleave, paired_ratio, seconds_per_call

Work = Callable[[], Array]
Case = tuple[str, list[Work], list[Work]]  # its name, the awkward calls and the plain ones
CACHE_KEYS = 32768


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


def _awkward_inputs() -> Iterator[Case]:
    for tokens in (1, 512):
        name = f"Appending {tokens} x 8 x 128 in q8_0, beside f16"
        yield name, [_append("q8_0", tokens)], [_append("f16", tokens)]

    x = _normal(1, 4, 20000, 64)
    window = partial(_attention, x, x, x, causal=True, window=(127, 0))
    mask = np.ones((20000, 1), bool)
    yield "A [queries, 1] mask on a window of 128 at 20k tokens", [window(visible=mask)], [window()]

    x, bias = _normal(4, 8, 512, 64), _normal(8, 512, 512)
    permuted = data.aligned_copy(bias.transpose(1, 2, 0)).transpose(2, 0, 1)
    t5 = partial(_attention, x, x, x)
    yield "t5-bias, stored as [queries, keys, heads]", [t5(bias=permuted)], [t5(bias=bias)]

    for row, queries in (("decode", 1), ("prefill", 256)):
        q, x = _normal(1, 8, queries, 128), _normal(1, 2, 2048, 128)
        turned = data.aligned_copy(x.swapaxes(2, 3)).swapaxes(2, 3)
        yield f"A transposed K in {row}", [_attention(q, turned, x)], [_attention(q, x, x)]
        yield f"A transposed V in {row}", [_attention(q, x, turned)], [_attention(q, x, x)]
        tiny, zeros = x.copy(), x.copy()
        tiny[..., ::2] *= np.float32(1e-40)
        zeros[..., ::2] = 0
        name = f"Subnormals in K and V in {row}, beside zeros"
        yield name, [_attention(q, tiny, tiny)], [_attention(q, zeros, zeros)]


def _finite_masks() -> Iterator[Case]:
    distance = np.arange(2048)[:, None] - np.arange(2048)
    lengths = np.array([256, 200, 128, 64])[:, None, None, None]
    long, short = _normal(3, 1, 8, 2048, 64), _normal(3, 4, 8, 256, 64)
    masks = {
        "Causal": (long, distance >= 0),
        "A window of 256": (long, (distance >= 0) & (distance < 256)),
        "Padding": (short, np.arange(256) < lengths),
    }
    for name, (qkv, seen) in masks.items():
        calls = {
            hidden: _attention(*qkv, bias=np.where(seen, 0, hidden).astype(np.float32))
            for hidden in (-10000, -1e9, float(np.finfo(np.float32).min), -np.inf)
        }
        plain = calls.pop(-np.inf)
        for hidden, call in calls.items():
            yield f"{name} as {hidden:g}, beside -inf", [call], [plain]


def _three_ways(k: Array, v: Array, picks: Array) -> tuple[Work, Work, Work]:
    """By a mask, by indices and by pages, where each query is a sequence. `picks` has its keys."""
    q = _normal(1, 32, len(picks), 128)
    seen = np.zeros((len(picks), CACHE_KEYS), bool)
    np.put_along_axis(seen, picks, True, axis=1)
    pools = (x.swapaxes(0, 2) for x in (k, v))
    paged = _attention(q.swapaxes(0, 2), *pools, page_table=picks.astype(np.int32))
    indexed = _attention(q, k, v, key_indices=picks.astype(np.int32))
    return _attention(q, k, v, visible=seen), indexed, lambda: paged().swapaxes(0, 2)


def _scattered_keys() -> Iterator[Case]:
    k, v = _normal(2, 1, 8, CACHE_KEYS, 128, kind="f16")
    rng = np.random.default_rng(0)

    def random_picks(queries: int) -> Array:
        return np.sort([rng.choice(CACHE_KEYS, 2048, replace=False) for _ in range(queries)])

    steps = {  # enough of them that the keys come from memory
        "1 query with 2048 random keys of 32768": [random_picks(1) for _ in range(16)],
        "64 such queries": [random_picks(64)],
        "8 interleaved slots": [np.arange(CACHE_KEYS).reshape(-1, 8).T],
    }
    for name, picks in steps.items():
        masked, indexed, paged = zip(*(_three_ways(k, v, each) for each in picks), strict=True)
        yield f"{name} by a mask, beside a page table", list(masked), list(paged)
        yield f"{name} by indices, beside a page table", list(indexed), list(paged)


def _folded_and_merged(q: Array, shared: list[Array], own: list[Array]) -> Work:
    def work() -> Array:
        out, lse = lowtri.attention(q.swapaxes(0, 2), *shared, return_lse=True)
        rest = lowtri.attention(q, *own, return_lse=True)
        return lowtri.merge([(out.swapaxes(0, 2), lse.swapaxes(0, 2)), rest])

    return work


def _shared_keys() -> Iterator[Case]:
    """Each sequence has one page of its own after the prompt."""
    batch, page, prompt_pages = 8, 16, 256
    table = np.tile(np.arange(prompt_pages + 1, dtype=np.int32), (batch, 1))
    table[:, -1] += np.arange(batch, dtype=np.int32)
    for kv_heads in (32, 8):
        q = _normal(batch, 32, 1, 128)
        hosts, rewritten = [], []
        for _ in range(128 // kv_heads):  # enough caches that they come from memory
            rows = _normal(2, kv_heads, prompt_pages + batch, page, 128, kind="f16")
            pools = data.aligned_copy(rows).swapaxes(1, 2)
            shared = [x[:prompt_pages].swapaxes(0, 1).reshape(1, kv_heads, -1, 128) for x in pools]
            hosts.append(_attention(q, *pools, page_table=table))
            rewritten.append(_folded_and_merged(q, shared, [x[prompt_pages:] for x in pools]))
        name = f"8 sequences on 4096 shared keys, 32 / {kv_heads} heads, beside folding and merging"
        yield name, hosts, rewritten


def _compare(title: str, cases: Iterator[Case], most_difference: float, effort: float) -> None:
    table = Table(title, "Input", "Speed")
    for name, awkward, plain in cases:
        found, expected = data.widen(awkward[0]()), data.widen(plain[0]())
        if not np.linalg.norm(found - expected) < most_difference * np.linalg.norm(expected):
            raise RuntimeError(f"the two forms disagree: {name}")
        turn = partial(seconds_per_call, lambda work: work())
        samplers = {"plain": partial(turn, cycle(plain)), "awkward": partial(turn, cycle(awkward))}
        table.row(name, paired_ratio(*interleave(samplers, effort).values()))


def awkward(settings: Settings) -> None:
    title = "Awkward inputs: speed over the plain form's"
    _compare(title, _awkward_inputs(), 1e-2, settings.effort)  # what q8_0 rounds away


def visible(settings: Settings) -> None:
    cases = chain(_finite_masks(), _scattered_keys(), _shared_keys())
    _compare("Hosts' masks: speed over the rewritten call's", cases, 1e-5, settings.effort)
