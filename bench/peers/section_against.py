"""The checkout beside another commit: the same calls on the same memory, in turns."""

import random
import statistics
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice, product
from typing import NamedTuple

import builds
import data
import native
import numpy as np
from builds import Build
from calls import Call
from native import Shape
from settings import Settings

from lowtri.compare._table import Table, milliseconds
from lowtri.compare._timing import MIN_ROUNDS, Ratio, interleave, paired_ratio, seconds_per_call

# A row runs until the top of its interval is this near the bottom, or its seconds are up.
WANTED_SPREAD = 0.03
ROW_SECONDS = 12
SHAPE_SECONDS = 0.5
USUAL_ROUNDS = 24

HOT_ROWS = ("dec-8b", "dec-qwen", "dec-mha")
HOT_KEYS = (64, 128, 256, 512)
STEP_TYPES = ("f32", "f16", "f16", "bf16", "q8_0", "q4_0")
STEP_COUNT = 200
LISTED = 8


class Measured(NamedTuple):
    speed: Ratio
    kind: str
    their_ms: str
    our_ms: str
    bits: str


def _checked_output(build: Build, call: Call) -> bytes:
    data.bits(call.out)[...] = ~data.bits(call.out).dtype.type(0)  # NaN: no old output can pass
    build.attend(call.descriptor())
    call.check(build.name)
    return call.out.tobytes()


def measure(call: Call, theirs: Build, ours: Build, seconds: float, effort: float) -> Measured:
    is_equal = _checked_output(theirs, call) == _checked_output(ours, call)
    samplers = {
        build: partial(seconds_per_call, build.attend, call.descriptors())
        for build in (theirs, ours)
    }

    def is_narrow(samples: dict[Build, list[float]]) -> bool:
        speed = paired_ratio(samples[theirs], samples[ours])
        return bool(speed.high <= speed.low * (1 + WANTED_SPREAD / effort**0.5))

    rounds = max(MIN_ROUNDS, round(USUAL_ROUNDS * effort))
    samples = interleave(samplers, seconds * effort, rounds, is_narrow)
    speed = paired_ratio(samples[theirs], samples[ours])
    their_ms, our_ms = (milliseconds(statistics.median(each)) for each in samples.values())
    return Measured(speed, call.kind, their_ms, our_ms, "equal" if is_equal else "differ")


def _table(title: str, theirs: Build) -> Table:
    return Table(title, "Row", "Speed", "Type", f"{theirs.name} ms", "Checkout ms", "Bits")


def _suite(theirs: Build, ours: Build, settings: Settings) -> None:
    table = _table(f"The checkout's speed over that of {theirs.name}", theirs)
    for row in filter(settings.wants, native.suite()):
        for kind in settings.types or native.SUITE_TYPES:
            call = Call(native.suite()[row], kind)
            table.row(row, *measure(call, theirs, ours, ROW_SECONDS, settings.effort))


def _hot(theirs: Build, ours: Build, settings: Settings) -> None:
    table = _table("Short caches that stay in L2 or L3", theirs)
    for row in filter(settings.wants, HOT_ROWS):
        for kind, keys in product(settings.types or ("f16",), HOT_KEYS):
            call = Call(native.suite()[row]._replace(keys=keys), kind, rotates=False)
            measured = measure(call, theirs, ours, SHAPE_SECONDS, settings.effort)
            table.row(f"{row}, {keys} keys", *measured)


def _masked_call(queries: int, keys: int, seen: data.Array, bias: float = 0) -> Call:
    shape = native.suite()["dec-8b"]._replace(queries=queries, keys=keys, causal=False)
    entries = np.where(np.broadcast_to(seen, (queries, keys)), bias, -np.inf).astype(
        np.float16, "C"
    )
    mask = np.broadcast_to(entries, (1, shape.heads, queries, keys))
    return Call(shape, "f16", rules={"bias": mask}, visibility=lambda _rows, _keys: seen)


def _masks(theirs: Build, ours: Build, settings: Settings) -> None:
    table = _table("Dense masks on the heads of dec-8b", theirs)
    rng = np.random.default_rng(0)
    top_keys = rng.permuted(np.tile(np.arange(32768) < 2048, (64, 1)), axis=1)
    calls = {
        "2048 random keys of 32768, 1 query": partial(_masked_call, 1, 32768, top_keys[:1]),
        "2048 random keys of 32768, 64 queries": partial(_masked_call, 64, 32768, top_keys),
        "A bias that hides nothing, 512 tokens": partial(_masked_call, 512, 512, np.array(True), 1),
    }
    for keys in (512, 4096):
        masks = {"nothing": np.array(True), "the last tenth": np.arange(keys) < 0.9 * keys}
        masks["a random tenth"] = rng.random(keys) < 0.9
        for hidden, seen in masks.items():
            calls[f"1 query on {keys} keys, hiding {hidden}"] = partial(_masked_call, 1, keys, seen)
    for name, call in calls.items():
        table.row(name, *measure(call(), theirs, ours, ROW_SECONDS, settings.effort))


def _draw_step(rng: random.Random) -> Shape:
    kv_heads = rng.choice((1, 2, 3, 4, 8, 8, 12, 16, 32))
    return Shape(
        heads=kv_heads * rng.choice((1, 1, 2, 3, 4, 4, 6, 7, 8)[: 4 if kv_heads > 8 else None]),
        kv_heads=kv_heads,
        width=rng.choice((64, 64, 64, 80, 96, 128, 128, 128, 192, 256)),
        queries=rng.choice((1, 1, 1, 1, 2, 4)),
        keys=round(2 ** rng.uniform(7, 13)),
        batch=rng.choice((1, 1, 1, 4)),
        token_major=rng.random() < 0.5,
    )


def _random_steps(kinds: Sequence[str]) -> Iterator[Call]:
    rng = random.Random(0)
    while True:
        shape, kind = _draw_step(rng), rng.choice(kinds)
        cache_bytes = 8 * shape.batch * shape.kv_heads * shape.keys * shape.width
        is_whole = shape.width % native.FORMATS[kind].unit_elements == 0
        if is_whole and cache_bytes <= data.ROTATION_BYTES // 4:
            yield Call(shape, kind)


def _steps(theirs: Build, ours: Build, settings: Settings) -> None:
    rows = sorted(
        (measure(call, theirs, ours, SHAPE_SECONDS, settings.effort), call.shape)
        for call in islice(_random_steps(settings.types or STEP_TYPES), STEP_COUNT)
    )
    median = statistics.median(measured.speed.median for measured, _ in rows)
    title = f"The worst of {STEP_COUNT} random decode steps, whose median is {median:.2f}x"
    table = _table(title, theirs)
    for measured, shape in rows if settings.verbose else rows[:LISTED]:
        table.row(shape, *measured)


SECTIONS = {"suite": _suite, "hot": _hot, "steps": _steps, "masks": _masks}


def run(commit: str, settings: Settings) -> None:
    theirs = Build(commit[:7], builds.library_of(commit))
    ours = Build("the checkout", native.BUILD / builds.LIBRARY)
    print(f"{native.text(ours.info.cpu)}: {theirs}; {ours}.")
    for section in settings.sections:
        SECTIONS[section](theirs, ours, settings)
