"""One piece of work, timed in turns with and without lowtri."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import lowtri

CONFIDENCE = 0.99
MIN_ROUNDS = 8  # with fewer, no interval reaches that confidence
MAX_ROUNDS = 4096
TURN_SECONDS = 0.005  # a shorter run is repeated
STEPS = 4  # the tokens that a turn generates: few, so that both sides meet the same noise

Outputs = Sequence[Any]  # arrays or tensors


class Refusal(Exception):
    """The model cannot be compared, for a reason that its user can act on."""


class Timed(NamedTuple):
    """From a run of which only a part counts, such as the tokens after a prompt."""

    outputs: Outputs
    start: float
    end: float
    steps: int = 1

    def step_seconds(self) -> float:
        return (self.end - self.start) / self.steps


def median_within(seconds: float, sample: Callable[[], float]) -> float:
    """Of as many samples as begin in that time, and at least one."""
    deadline = time.perf_counter() + seconds
    samples = [sample()]
    while time.perf_counter() < deadline:
        samples.append(sample())
    return statistics.median(samples)


@dataclass
class Side:
    run: Callable[[], Outputs | Timed]
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext  # around a turn, not timed

    def _timed(self) -> Timed:
        start = time.perf_counter()
        result = self.run()
        end = time.perf_counter()
        return result if isinstance(result, Timed) else Timed(result, start, end)

    def once(self) -> Timed:
        with self.setting():
            return self._timed()

    def turn(self) -> float:
        with self.setting():
            return median_within(TURN_SECONDS, lambda: self._timed().step_seconds())


@dataclass
class Work:
    label: str
    stock: Side
    ours: Side
    tolerance: float
    attention_share: Callable[[], float] | None = None  # of a run with lowtri
    note: Callable[[], str] = str


class Ratio(NamedTuple):
    median: float
    low: float
    high: float
    confidence: float

    def __str__(self) -> str:
        doubt = f" {self.confidence:.0%}" if self.confidence < CONFIDENCE else ""
        return f"{self.median:.3f}x [{self.low:.3f}, {self.high:.3f}]{doubt}"


class Timing(NamedTuple):
    stock_seconds: float
    our_seconds: float
    ratio: Ratio


def usual_tolerance(is_16_bit: bool) -> float:
    return 0.1 if is_16_bit or lowtri.info()["precision"] in ("half", "fast") else 1e-3


def difference(expected: Outputs, found: Outputs) -> float:
    """The largest relative L2 distance among the outputs. NaN counts as infinite."""
    largest = 0.0
    for pair in zip(expected, found, strict=True):
        # NumPy has no bfloat16.
        theirs, ours = (np.asarray(x.float() if hasattr(x, "float") else x) for x in pair)
        differs = ours != theirs  # so that equal infinities, as in masked logits, agree
        if differs.any():
            exact = theirs.astype(np.float64)
            with np.errstate(all="ignore"):
                size = np.linalg.norm(exact[np.isfinite(exact)])
                distance = float(np.linalg.norm(ours[differs] - exact[differs]) / size)
            largest = max(largest, math.inf if math.isnan(distance) else distance)
    return largest


def median_ratio(ratios: Sequence[float]) -> Ratio:
    """The interval is the sign test's, which assumes no distribution."""
    ordered, count = sorted(ratios), len(ratios)
    outside, missed = 0, 2 / 2**count
    while (wider := missed + 2 * math.comb(count, outside + 1) / 2**count) <= 1 - CONFIDENCE:
        outside, missed = outside + 1, wider
    return Ratio(statistics.median(ordered), ordered[outside], ordered[-1 - outside], 1 - missed)


def time_in_turns(stock: Side, ours: Side, seconds: float, rounds: int = MIN_ROUNDS) -> Timing:
    """The sides are compared round by round, in random order, so that slow drift cancels."""
    theirs: list[float] = []
    own: list[float] = []
    order, end = random.Random(0), time.perf_counter() + seconds
    while len(own) < rounds or (len(own) < MAX_ROUNDS and time.perf_counter() < end):
        for side, times in order.sample([(stock, theirs), (ours, own)], 2):
            times.append(side.turn())
    ratio = median_ratio([a / b for a, b in zip(theirs, own, strict=True)])
    return Timing(statistics.median(theirs), statistics.median(own), ratio)
