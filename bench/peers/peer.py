"""A peer in a process of its own, so that thread runtimes never mix.

The process is stopped between its turns: its idle threads then cannot spin on another side's cores,
and it needs no setting that would slow it down.
"""

import ctypes
import importlib
import itertools
import math
import multiprocessing
import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from calls import Call
from problem import Problem, Runner

import lowtri
from lowtri.compare._timing import (
    seconds_per_call,
    wait_until_asleep,
)

Result = TypeVar("Result")

NAMES = {
    "pytorch": "PyTorch",
    "ggml": "ggml",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
    "vllm": "vLLM",
}
WRONG = 5e-2  # further from float64 than any rounding explains
PR_SET_PDEATHSIG = 1


@dataclass
class Choice:
    form: str = ""  # empty if none worked
    seconds: float = math.inf
    error: float = math.nan
    remark: str = ""
    tried: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


class _Worker:
    """The state of the peer's process."""

    module: Any
    runner: Runner | None = None
    caches: Iterator[Any]


def _load(name: str) -> tuple[str, tuple[str, ...]]:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # never be left stopped
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # stdout is the table's
    _Worker.module = importlib.import_module(f"peer_{name}")
    return _Worker.module.version(), _Worker.module.TYPES


def _try_form(problem: Problem, runner: Runner, best: float) -> tuple[float, float]:
    """Its seconds and its error."""
    caches = itertools.cycle(runner.caches)
    start = time.perf_counter()
    runner.run(next(caches))
    first = time.perf_counter() - start
    error = problem.answer.error(runner.output().reshape(problem.q.shape))
    if not error < WRONG:
        raise ValueError(f"its output is {error:.1e} from float64")
    if problem.shape.is_step:
        for _ in runner.caches:
            runner.run(next(caches))
    elif first > max(0.3, 2 * best):  # no warming up would make it the winner
        return first, error
    return min(seconds_per_call(runner.run, caches) for _ in range(3 if first < 0.1 else 1)), error


def _choose(problem: Problem) -> Choice:
    choice, _Worker.runner = Choice(), None
    for form, prepare in _Worker.module.forms(problem):
        try:
            runner = prepare()
            seconds, error = _try_form(problem, runner, choice.seconds)
        except Exception as failure:  # each runtime has exception types of its own
            choice.failures.append(f"{form} failed: {' '.join(str(failure).split())[:300]}")
            continue
        choice.tried.append(f"{form} {seconds * 1e3:.3g} ms")
        if seconds < choice.seconds:
            choice.form, choice.seconds, choice.error = form, seconds, error
            choice.remark = runner.remark
            _Worker.runner, _Worker.caches = runner, itertools.cycle(runner.caches)
    return choice


def _sample() -> float:
    assert _Worker.runner is not None
    return seconds_per_call(_Worker.runner.run, _Worker.caches)


class Peer:
    def __init__(self, name: str) -> None:
        self.name = NAMES[name]
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self._pid = self._process.submit(os.getpid).result()
        self.version, self.types = self._ask(_load, name)

    def _ask(self, function: Callable[..., Result], *arguments: object) -> Result:
        os.kill(self._pid, signal.SIGCONT)
        result = self._process.submit(function, *arguments).result()
        os.kill(self._pid, signal.SIGSTOP)
        os.waitid(os.P_PID, self._pid, os.WSTOPPED)
        return result

    def choose(self, call: Call) -> Choice:
        """Checks and times each form, and keeps the fastest for `sample`."""
        wait_until_asleep()
        threads = lowtri.info()["threads"]
        problem = Problem(call.shape, call.kind, threads, call.q, call.k, call.v, call.answer)
        return self._ask(_choose, problem)

    def sample(self) -> float:
        return self._ask(_sample)

    def close(self) -> None:
        with suppress(ProcessLookupError):  # it crashed
            os.kill(self._pid, signal.SIGCONT)
        self._process.shutdown()
