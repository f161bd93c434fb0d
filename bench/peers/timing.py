"""The paired timer of measure/timing.c, for Python's calls.

Each side is warm when it is timed, and every other side is asleep.
"""

import ctypes
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from ctypes import c_bool, c_double, c_int, c_void_p
from pathlib import Path
from typing import TypeVar

from native import MAX_ROUNDS, constant, shim

Input = TypeVar("Input")
Name = TypeVar("Name")
Sampler = Callable[[], float]

TURN_SECONDS = 0.017
WARM_SECONDS = 0.003

_begin_turn = shim("lowtri_begin_turn", None, c_void_p, c_double, c_double)
_add_call = shim("lowtri_add_call", c_bool, c_void_p, c_double)
_turn_median = shim("lowtri_turn_median", c_double, c_void_p)
_begin_rounds = shim("lowtri_shim_begin_rounds", None, c_void_p, c_void_p, c_int, c_double, c_int)
_next_turn = shim("lowtri_next_turn", c_int, c_void_p)
_end_turn = shim("lowtri_end_turn", c_bool, c_void_p, c_double)


def sample(run: Callable[[Input], object], inputs: Iterator[Input]) -> float:
    """The seconds of one call: the median of a short turn, after its threads have woken."""
    turn = ctypes.create_string_buffer(constant("turn_bytes"))
    _begin_turn(turn, WARM_SECONDS, TURN_SECONDS)
    for argument in inputs:
        before = time.perf_counter()
        run(argument)
        if not _add_call(turn, time.perf_counter() - before):
            return float(_turn_median(turn))
    raise ValueError("the inputs ran out before the turn ended")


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
    """One sample of each in every round, in random order.

    After `min_rounds`, it ends once the seconds are up or `is_enough` says so.
    """
    names = list(samplers)
    series = (c_double * MAX_ROUNDS * len(names))()
    rounds = ctypes.create_string_buffer(constant("rounds_bytes"))
    _begin_rounds(rounds, series, len(names), seconds, min(min_rounds, MAX_ROUNDS))
    samples: dict[Name, list[float]] = {name: [] for name in names}
    while (index := _next_turn(rounds)) >= 0:
        wait_until_asleep()
        own = samples[names[index]]
        own.append(samplers[names[index]]())
        if _end_turn(rounds, own[-1]) and len(own) >= min_rounds and is_enough(samples):
            break
    return samples
