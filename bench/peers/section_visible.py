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


def _by_mask_and_by_pages(k: Array, v: Array, picks: Array) -> tuple[Work, Work]:
    """`picks` has each query's keys. With pages, each query is a sequence."""
    q = _normal(1, 32, len(picks), 128)
    seen = np.zeros((len(picks), CACHE_KEYS), bool)
    np.put_along_axis(seen, picks, True, axis=1)
    pools = (x.swapaxes(0, 2) for x in (k, v))
    paged = _attention(q.swapaxes(0, 2), *pools, page_table=picks.astype(np.int32))
    return _attention(q, k, v, visible=seen), lambda: paged().swapaxes(0, 2)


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
        masked, paged = zip(*(_by_mask_and_by_pages(k, v, each) for each in picks), strict=True)
        yield f"{name}, beside a page table", list(masked), list(paged)


def _sampler(works: list[Work]) -> timing.Sampler:
    return partial(timing.sample, lambda work: work(), cycle(works))


def run(settings: Settings) -> None:
    output.heading("Hosts' masks: speed over the rewritten call's", "Mask", "Speed", "99% interval")
    for cases in (_finite_masks, _scattered_keys):
        for name, hosts, rewritten in cases():
            theirs, expected = hosts[0](), rewritten[0]()
            if not np.linalg.norm(theirs - expected) < MOST_DIFFERENCE * np.linalg.norm(expected):
                raise RuntimeError(f"the two forms disagree: {name}")
            samplers = {"rewritten": _sampler(rewritten), "host's": _sampler(hosts)}
            samples = timing.interleave(samplers, settings.effort, native.MIN_ROUNDS)
            output.row(name, *output.ratio_cells(native.paired_ratio(*samples.values())))
