"""Seeded random shapes against PyTorch, in search of calls that the suite's rows would not show."""

import math
import random
import statistics
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

import data
from calls import Call
from native import Shape
from peer import Peer
from settings import Settings

from lowtri.compare._table import Table, milliseconds
from lowtri.compare._timing import Ratio, interleave, paired_ratio

SHAPE_COUNT = 200
LEAST_SECONDS = 100e-6
MOST_FLOPS = 4e9
LISTED = 5


class Result(NamedTuple):
    ratio: Ratio
    form: str
    shape: Shape
    kind: str
    ms: str


def _draw(rng: random.Random) -> Shape:
    def spread(least: int, most: int) -> int:
        return round(least * math.pow(most / least, rng.random()))

    kv_heads, keys = spread(1, 16), spread(16, 8192)
    queries = rng.choice((1, spread(2, 16), spread(2, keys), keys, keys))
    causal = rng.random() < 0.6
    return Shape(
        heads=kv_heads * rng.choice((1, 1, 2, 3, 4, 6, 7, 8)),
        kv_heads=kv_heads,
        width=rng.choice((32, 40, 48, 64, 64, 72, 80, 96, 128, 128, 160, 192, 256)),
        queries=queries,
        keys=keys,
        batch=rng.choice((1, spread(1, 32))),
        causal=causal,
        biased=not causal and rng.random() < 0.3,
        token_major=rng.random() < 0.5,
    )


def _fits(shape: Shape) -> bool:
    flops = 4 * shape.batch * shape.heads * shape.queries * shape.keys * shape.width
    cache_bytes = 8 * shape.batch * shape.kv_heads * shape.keys * shape.width
    return flops <= MOST_FLOPS and cache_bytes <= data.ROTATION_BYTES // 4


def _results(peer: Peer, settings: Settings) -> Iterator[Result]:
    rng = random.Random(0)
    while True:
        shape, kind = _draw(rng), rng.choice(settings.types or ("f32", "f32", "f16", "bf16"))
        if not _fits(shape):
            continue
        call = Call(shape, kind)
        if call.sample() < LEAST_SECONDS:
            continue
        choice = peer.choose(call)
        if not choice.form:
            raise RuntimeError(f"PyTorch cannot run {shape} in {kind}: {choice.failures}")
        samples = interleave({"lowtri": call.sample, "peer": peer.sample}, 0, 5)
        ratio, seconds = paired_ratio(samples["peer"], samples["lowtri"]), samples["lowtri"]
        yield Result(ratio, choice.form, shape, kind, milliseconds(statistics.median(seconds)))


def run(settings: Settings) -> None:
    count = max(LISTED, round(SHAPE_COUNT * settings.effort))
    with closing(Peer("pytorch")) as peer:
        results = sorted(islice(_results(peer, settings), count))
    median = statistics.median(result.ratio.median for result in results)
    table = Table(
        f"The worst of {count} random shapes, on which PyTorch's median is {median:.2f}x as long",
        *("PyTorch", "Its form", "Shape", "Type", "lowtri ms"),
    )
    for result in results if settings.verbose else results[:LISTED]:
        table.row(*result)
