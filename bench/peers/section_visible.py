"""Masks as hosts write them, each beside the form that a caller who knew lowtri would choose."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle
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
Case = tuple[str, list[Work], list[Work]]  # its name, the host's calls and the rewritten ones
MOST_DIFFERENCE = 1e-5
CACHE_KEYS = 32768


def _normal(*extents: int, kind: str = "f32") -> Array:
    return data.normal(int(np.prod(extents)), kind).reshape(extents)


def _attention(q: Array, k: Array, v: Array, **rules: Any) -> Work:
    return partial(lowtri.attention, q, k, v, out=data.aligned(q.shape, q.dtype), **rules)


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


def _sampler(works: list[Work]) -> timing.Sampler:
    return partial(timing.sample, lambda work: work(), cycle(works))


def run(settings: Settings) -> None:
    output.heading("Hosts' masks: speed over the rewritten call's", "Mask", "Speed", "99% interval")
    for cases in (_finite_masks, _scattered_keys, _shared_keys):
        for name, hosts, rewritten in cases():
            theirs, expected = hosts[0](), rewritten[0]()
            if not np.linalg.norm(theirs - expected) < MOST_DIFFERENCE * np.linalg.norm(expected):
                raise RuntimeError(f"the two forms disagree: {name}")
            samplers = {"rewritten": _sampler(rewritten), "host's": _sampler(hosts)}
            samples = timing.interleave(samplers, settings.effort, native.MIN_ROUNDS)
            output.row(name, *output.ratio_cells(native.paired_ratio(*samples.values())))
