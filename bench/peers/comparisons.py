"""lowtri against itself: what a mask, a type or a cache layout costs beside a baseline."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import native
import numpy as np
from calls import Call
from data import Visibility
from native import Shape
from settings import Settings

from lowtri.compare._table import Table
from lowtri.compare._timing import MIN_ROUNDS, interleave, paired_ratio

EXTRA_ROWS = {
    "8b-512": Shape(32, 8, 128, 512, 512),
    "4k": Shape(8, 2, 128, 4096, 4096),
    "long": Shape(8, 2, 128, 1, 8192),
}


@dataclass
class Variant:
    name: str
    make: Callable[[], Call]
    per_pair: bool = False


@dataclass
class Group:
    row: str
    baseline_name: str
    baseline: Callable[[], Call]
    variants: list[Variant]


def _at(row: str) -> Shape:
    return (native.suite() | EXTRA_ROWS)[row]


def _plain(row: str, kind: str, *variants: Variant) -> Group:
    return Group(row, kind, partial(Call, _at(row), kind), list(variants))


def causal() -> Iterator[Group]:
    for row in ("8b-512", "8b-2k"):
        full = partial(Call, _at(row), rules={}, visibility=lambda p, j: j >= 0)
        yield Group(row, "full", full, [Variant("causal", partial(Call, _at(row)))])


def types() -> Iterator[Group]:
    for row in ("1b-1k", "8b-2k"):
        yield _plain(row, "f32", Variant("f16", partial(Call, _at(row), "f16")))


def _structured_masks() -> Group:
    tokens = _at("4k").keys
    side = tokens // 128
    rng = np.random.default_rng(0)
    blocks = np.array([rng.permutation(side) < side // 4 for _ in range(side)])
    half = tokens // 2
    masks: dict[str, tuple[dict[str, object], Visibility]] = {
        "window of 512": ({"causal": True, "window": (511, 0)}, lambda p, j: (p - j) // 512 == 0),
        "prefix-LM": ({"causal": True, "prefix_lens": half}, lambda p, j: (j <= p) | (j < half)),
        "half padding": ({"causal": True, "key_ends": half}, lambda p, j: (j <= p) & (j < half)),
        "half left padding": (
            {"causal": True, "key_starts": half},
            lambda p, j: (j <= p) & (j >= half),
        ),
        "chunks of 512": (
            {"causal": True, "chunk": 512},
            lambda p, j: (j <= p) & (j // 512 == p // 512),
        ),
        "25% of 128 x 128 blocks": (
            {"block_mask": blocks, "block_size": (128, 128)},
            lambda p, j: blocks[p // 128, j // 128],
        ),
    }
    variants = [
        Variant(name, partial(Call, _at("4k"), rules=rules, visibility=seen), per_pair=True)
        for name, (rules, seen) in masks.items()
    ]
    return Group("4k", "causal", partial(Call, _at("4k")), variants)


def masks() -> Iterator[Group]:
    yield _structured_masks()

    call = partial(Call, _at("8b-2k"))
    seen = np.tri(_at("8b-2k").keys, dtype=bool)
    finite = np.where(seen, 0, -1e9).astype(np.float32)
    dense: dict[str, dict[str, object]] = {
        "dense bool": {"visible": seen},
        "dense f16 with -inf": {"bias": np.where(seen, 0, -np.inf).astype(np.float16)},
        "dense -1e9 with mask_below": {"bias": finite, "mask_below": -1e9},
    }
    variants = [Variant(name, partial(call, rules=rules)) for name, rules in dense.items()]
    softcap = partial(call, rules={"causal": True, "softcap": 30.0})
    yield Group("8b-2k", "causal", call, [*variants, Variant("softcap", softcap)])

    def biased(value: float) -> Call:
        bias = np.where(np.arange(_at("1b-1k").keys) % 16, value, 0).astype(np.float32)
        return Call(_at("1b-1k"), rules={"causal": True, "bias": bias})

    variants = [Variant("bias of -95", partial(biased, -95))]
    yield Group("1b-1k", "bias of -1 on 15 keys in 16", partial(biased, -1), variants)


def caches() -> Iterator[Group]:
    for row in ("8b-2k", "dec-8b"):
        paged = partial(Call, _at(row), "f16", layout="paged")
        yield _plain(
            row,
            "f16",
            Variant("q8_0", partial(Call, _at(row), "q8_0")),
            Variant("f16 in shuffled pages of 16", paged),
        )
    masked = {"bias": np.zeros(_at("dec-8b").keys, np.float16)}
    for kind in ("f16", "q8_0"):
        as_llama_cpp = partial(Call, _at("dec-8b"), kind, layout="token-major", rules=masked)
        yield _plain("dec-8b", kind, Variant("token-major, with an f16 mask", as_llama_cpp))
    for row in ("1b-1k", "8b-2k", "dec-8b"):
        smaller = ("q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl", "fp8")
        yield _plain(row, "q8_0", *(Variant(k, partial(Call, _at(row), k)) for k in smaller))
    lengths = [_at("long")._replace(keys=keys << 10) for keys in (16, 32, 64, 128)]
    variants = [
        Variant(f"{shape.keys} keys", partial(Call, shape, "f16"), per_pair=True)
        for shape in lengths
    ]
    yield Group("long", "8192 keys", partial(Call, _at("long"), "f16"), variants)


def half() -> Iterator[Group]:
    for row in native.suite():
        yield _plain(row, "f32", Variant("half", partial(Call, _at(row), precision="half")))


def fast() -> Iterator[Group]:
    def variants(row: str, *kinds: str) -> Iterator[Variant]:
        for kind in kinds:
            yield Variant(f"{kind}, fast", partial(Call, _at(row), kind, precision="fast"))

    yield _plain("8b-2k", "f32", *variants("8b-2k", "f16", "q8_0"))
    for row in ("dec-8b", "dec-qwen", "verify"):
        yield _plain(row, "f16", *variants(row, "q8_0"))


def reproducible() -> Iterator[Group]:
    for row in ("1b-1k", "8b-2k", "dec-8b", "dec-qwen", "dec-mha", "verify"):
        for kind in ("f32", "f16"):
            call = partial(Call, _at(row), kind, rules={"causal": True, "reproducible": True})
            yield _plain(row, kind, Variant("reproducible", call))


def speed_table(title: str) -> Table:
    return Table(title, "Row", "Variant", "Baseline", "Speed")


def _compare(table: Table, group: Group, effort: float) -> None:
    calls = [group.baseline(), *(variant.make() for variant in group.variants)]
    samplers = dict(enumerate(call.sample for call in calls))
    rounds = round(MIN_ROUNDS * max(effort, 1))
    samples = interleave(samplers, effort * len(calls), rounds)
    for index, variant in enumerate(group.variants, 1):
        work = calls[index].pairs / calls[0].pairs if variant.per_pair else 1
        speed = paired_ratio(samples[0], samples[index]).scaled(work)
        baseline = group.baseline_name + (", per visible pair" if variant.per_pair else "")
        table.row(group.row, variant.name, baseline, speed)


def run(title: str, groups: Callable[[], Iterator[Group]], settings: Settings) -> None:
    if chosen := [group for group in groups() if settings.wants(group.row)]:
        table = speed_table(title)
        for group in chosen:
            _compare(table, group, settings.effort)
