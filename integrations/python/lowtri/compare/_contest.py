"""One piece of work, timed in turns with and without lowtri."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

CONFIDENCE = 0.99
MIN_ROUNDS, MAX_ROUNDS = 8, 64  # with fewer, no interval reaches that confidence

Outputs = Sequence[NDArray[Any]]


class Refusal(Exception):
    """The model cannot be compared, for a reason that its user can act on."""


@dataclass
class Side:
    run: Callable[[], Outputs]
    switch_to: Callable[[], object] = lambda: None  # not timed

    def result(self) -> Outputs:
        self.switch_to()
        return self.run()

    def seconds(self) -> float:
        self.switch_to()
        start = time.perf_counter()
        self.run()
        return time.perf_counter() - start


@dataclass
class Work:
    label: str
    stock: Side
    ours: Side
    attention_share: Callable[[], float]  # of a run with lowtri
    tolerance: float


class Ratio(NamedTuple):
    median: float
    low: float
    high: float


class Timing(NamedTuple):
    stock_seconds: float
    our_seconds: float
    ratio: Ratio


def difference(expected: Outputs, found: Outputs) -> float:
    """The largest relative L2 distance among the outputs. NaN counts as infinite."""
    largest = 0.0
    for theirs, ours in zip(expected, found, strict=True):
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
    outside = 0
    while 2 * sum(math.comb(count, i) for i in range(outside + 2)) <= (1 - CONFIDENCE) * 2**count:
        outside += 1
    return Ratio(statistics.median(ordered), ordered[outside], ordered[-1 - outside])


def time_in_turns(work: Work, seconds: float) -> Timing:
    """The sides are compared round by round, in random order, so that slow drift cancels."""
    stock: list[float] = []
    ours: list[float] = []
    turns, order = [(work.stock, stock), (work.ours, ours)], random.Random(0)
    end = time.perf_counter() + seconds
    while len(ours) < MIN_ROUNDS or (len(ours) < MAX_ROUNDS and time.perf_counter() < end):
        for side, times in order.sample(turns, 2):
            times.append(side.seconds())
    ratio = median_ratio([a / b for a, b in zip(stock, ours, strict=True)])
    return Timing(statistics.median(stock), statistics.median(ours), ratio)
