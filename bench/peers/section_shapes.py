"""Seeded random shapes against PyTorch, in search of calls that the suite's rows would not show."""

import math
import random
import statistics
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple

import data
import native
import output
import timing
from calls import Call
from native import Shape
from peer import Peer
from problem import Problem
from settings import Settings

import lowtri

SHAPE_COUNT = 200
LEAST_SECONDS = 100e-6
MOST_FLOPS = 4e9
LISTED = 5


class Result(NamedTuple):
    ratio: float
    seconds: float
    shape: Shape
    kind: str
    form: str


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
        timing.wait_until_asleep()
        threads = lowtri.info()["threads"]
        choice = peer.choose(Problem(shape, kind, threads, call.q, call.k, call.v, call.answer))
        if not choice.form:
            raise RuntimeError(f"PyTorch cannot run {shape} in {kind}: {choice.failures}")
        samples = timing.interleave({"lowtri": call.sample, "peer": peer.sample}, 0, 5)
        ratio = native.paired_ratio(samples["peer"], samples["lowtri"]).median
        yield Result(ratio, statistics.median(samples["lowtri"]), shape, kind, choice.form)


def _print(result: Result) -> None:
    shape = result.shape
    traits = {"causal": shape.causal, "bias": shape.biased, "token-major": shape.token_major}
    output.row(
        *(shape.batch, f"{shape.heads} / {shape.kv_heads}", shape.width),
        f"{shape.queries} x {shape.keys}",
        ", ".join([result.kind, *(name for name, holds in traits.items() if holds)]),
        *(f"{result.seconds * 1e3:.3g}", f"{result.ratio:.2f}x {result.form}"),
    )


def run(settings: Settings) -> None:
    count = max(LISTED, round(SHAPE_COUNT * settings.effort))
    with closing(Peer("pytorch")) as peer:
        results = sorted(islice(_results(peer, settings), count))
    median = statistics.median(result.ratio for result in results)
    output.heading(
        f"The worst of {count} random shapes, on which PyTorch's median is {median:.2f}x as long",
        *("Batch", "Heads / KV heads", "Width", "Queries x keys", "Kind", "ms", "PyTorch"),
    )
    for result in results if settings.verbose else results[:LISTED]:
        _print(result)
