"""One piece of work, timed in turns with and without lowtri."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import lowtri
from lowtri.compare._timing import MIN_ROUNDS, Ratio, interleave, median_of_turn, paired_ratio

SHORT_TURN_SECONDS = 0.005  # a shorter run is repeated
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

    def turn(self, seconds: float) -> float:
        with self.setting():
            return median_of_turn(lambda: self._timed().step_seconds(), seconds)


@dataclass
class Work:
    label: str
    stock: Side
    ours: Side
    tolerance: float
    attention_share: Callable[[], float] | None = None  # of a run with lowtri
    note: Callable[[], str] = str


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


def time_in_turns(
    stock: Side,
    ours: Side,
    seconds: float,
    rounds: int = MIN_ROUNDS,
    turn_seconds: float = SHORT_TURN_SECONDS,
) -> Timing:
    """No turn waits: the sides share the host's threads, or have some that do not spin."""
    samplers = dict(enumerate(partial(side.turn, turn_seconds) for side in (stock, ours)))
    theirs, own = interleave(samplers, seconds, rounds, waits_for_sleep=False).values()
    return Timing(statistics.median(theirs), statistics.median(own), paired_ratio(theirs, own))
