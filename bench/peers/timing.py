"""Interleaved timing. Each side is warm when it is timed, and every other side is asleep."""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from native import MAX_ROUNDS

Input = TypeVar("Input")
Name = TypeVar("Name")
Sampler = Callable[[], float]

TURN_SECONDS = 0.017
WARM_SECONDS = 0.003


def sample(run: Callable[[Input], object], inputs: Iterator[Input]) -> float:
    """The seconds of one call: the median of a short turn, after its threads have woken.

    A call that outlasts a turn is timed alone, since waking is nothing beside it.
    """
    times: list[float] = []
    start = time.perf_counter()
    while not times or time.perf_counter() - start < WARM_SECONDS + TURN_SECONDS:
        argument = next(inputs)
        before = time.perf_counter()
        run(argument)
        seconds = time.perf_counter() - before
        if before - start > WARM_SECONDS or seconds > WARM_SECONDS + TURN_SECONDS:
            times.append(seconds)
    return statistics.median(times)


def _others_running() -> bool:
    for task in Path("/proc/self/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # the thread has ended
            state = (task / "stat").read_text().rpartition(")")[2].split()[0]
            if state == "R" and int(task.name) != threading.get_native_id():
                return True
    return False


def wait_until_asleep() -> None:
    """Idle pool threads spin for a while, and would take cores from the next side."""
    deadline = time.monotonic() + 5
    while _others_running():
        if time.monotonic() > deadline:
            raise RuntimeError("idle threads never sleep; is OMP_WAIT_POLICY set to active?")
        time.sleep(0.0005)


def interleave(
    samplers: Mapping[Name, Sampler],
    seconds: float,
    min_rounds: int,
    is_enough: Callable[[dict[Name, list[float]]], bool] = lambda _samples: False,
) -> dict[Name, list[float]]:
    """One sample of each in every round. The order reverses each round, so that drift cancels.

    After `min_rounds`, it ends once the seconds are up or `is_enough` says so.
    """
    samples: dict[Name, list[float]] = {name: [] for name in samplers}
    order = list(samplers)
    start = time.monotonic()
    for finished in range(MAX_ROUNDS):
        if finished >= min_rounds and (time.monotonic() - start > seconds or is_enough(samples)):
            break
        for name in order:
            wait_until_asleep()
            samples[name].append(samplers[name]())
        order.reverse()
    return samples
