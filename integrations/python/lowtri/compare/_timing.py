"""The paired timer. In a round every side takes one turn, in random order, and sides are compared
round by round, so that drift which outlasts a round cancels."""

import math
import random
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

Input = TypeVar("Input")
Name = TypeVar("Name")
Sample = TypeVar("Sample")
Sampler = Callable[[], float]

CONFIDENCE = 0.99
MIN_ROUNDS = 8  # with fewer, no interval reaches that confidence
MAX_ROUNDS = 4096
TURN_SECONDS = 0.02
WARMING_SHARE = 0.15  # of a turn


class Ratio(NamedTuple):
    median: float
    low: float
    high: float
    confidence: float

    def scaled(self, factor: float) -> "Ratio":
        return Ratio(self.median * factor, self.low * factor, self.high * factor, self.confidence)

    def __str__(self) -> str:
        doubt = f" {self.confidence:.0%}" if self.confidence < CONFIDENCE else ""
        return f"{self.median:.3f}x [{self.low:.3f}, {self.high:.3f}]{doubt}"


def paired_ratio(top: Sequence[float], bottom: Sequence[float]) -> Ratio:
    """The median of top[i] / bottom[i]. Its interval is the sign test's, for any distribution."""
    ordered, count = sorted(a / b for a, b in zip(top, bottom, strict=True)), len(top)
    outside, missed = 0, 2 / 2**count
    while (wider := missed + 2 * math.comb(count, outside + 1) / 2**count) <= 1 - CONFIDENCE:
        outside, missed = outside + 1, wider
    return Ratio(statistics.median(ordered), ordered[outside], ordered[-1 - outside], 1 - missed)


def median_of_turn(sample: Sampler, seconds: float = TURN_SECONDS) -> float:
    """The first samples only wake the threads, unless one is so long that waking is nothing."""
    start = time.perf_counter()
    first = sample()
    samples = [first] if time.perf_counter() - start > TURN_SECONDS else []
    while (spent := time.perf_counter() - start) < seconds or not samples:
        value = sample()
        if samples or spent >= WARMING_SHARE * seconds:
            samples.append(value)
    return statistics.median(samples)


def seconds_per_call(run: Callable[[Input], object], inputs: Iterator[Input]) -> float:
    """In one turn. Fetching an input is not timed."""

    def sample() -> float:
        argument = next(inputs)
        start = time.perf_counter()
        run(argument)
        return time.perf_counter() - start

    return median_of_turn(sample)


def _others_running() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # the thread has ended
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False


def wait_until_asleep() -> None:
    """Idle pool threads spin for a while, and would take cores from the next side. Linux only."""
    deadline = time.monotonic() + 5
    while _others_running():
        if time.monotonic() > deadline:
            raise RuntimeError("idle threads never sleep; is OMP_WAIT_POLICY set to active?")
        time.sleep(0.0005)


def interleave(
    samplers: Mapping[Name, Callable[[], Sample]],
    seconds: float,
    rounds: int = MIN_ROUNDS,
    is_enough: Callable[[dict[Name, list[Sample]]], bool] = lambda _samples: False,
    waits_for_sleep: bool = True,
) -> dict[Name, list[Sample]]:
    """Each side's samples. After `rounds`, it ends once the time is up or `is_enough` says so."""
    samples: dict[Name, list[Sample]] = {name: [] for name in samplers}
    order, end = random.Random(0), time.perf_counter() + seconds
    for finished in range(max(rounds, MAX_ROUNDS)):
        if finished >= rounds and (time.perf_counter() >= end or is_enough(samples)):
            break
        for name in order.sample(list(samplers), len(samplers)):
            if waits_for_sleep:
                wait_until_asleep()
            samples[name].append(samplers[name]())
    return samples
