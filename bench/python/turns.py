"""A table of PyTorch against lowtri, on the timer and statistics of bench/peers."""

import itertools
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import output
import torch
from native import paired_ratio
from timing import interleave, sample

import lowtri.torch

MIN_ROUNDS = 9  # a 99% interval needs eight


@dataclass
class Side:
    """One way to do a row's work. `setting` is entered around each turn, outside its time."""

    run: Callable[[], torch.Tensor]
    setting: Callable[[], AbstractContextManager[Any]] = nullcontext

    def result(self) -> torch.Tensor:
        with self.setting():
            return self.run()

    def seconds(self) -> float:
        with self.setting():
            return sample(lambda _: self.run(), itertools.repeat(None))


@dataclass
class Row:
    label: str
    theirs: Side
    ours: Side
    tolerance: float = 1e-4  # in relative L2; tokens must be equal
    steps: int = 1  # times are shown for one of them


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def _agreement(row: Row, theirs: torch.Tensor, ours: torch.Tensor) -> str:
    """Ends the run unless the two sides agree."""
    if not theirs.is_floating_point():
        if not torch.equal(ours, theirs):
            raise SystemExit(f"{row.label}: lowtri gives {ours.tolist()}, not {theirs.tolist()}")
        return f"same {theirs.numel()} tokens"
    error = float((ours.double() - theirs).norm() / theirs.double().norm())
    if not error <= row.tolerance:
        raise SystemExit(f"{row.label}: the outputs differ by {error:.2g}")
    return f"{error:.0e}"


def heading(title: str) -> None:
    info = lowtri.info()
    print(f"{info['cpu']}, {info['isa']}, {torch.get_num_threads()} threads", end="")
    print(f", PyTorch {torch.__version__}")
    columns = "sdpa", "lowtri", "Ratio", "99% interval", "Difference", "Served", "Handed back"
    output.heading(title, "Work", *columns)


def measure(row: Row, seconds: float, min_rounds: int = MIN_ROUNDS) -> None:
    expected = row.theirs.result()
    with row.ours.setting():
        lowtri.torch.stats(reset=True)
        result = row.ours.run()
        counts = lowtri.torch.stats()
    difference = _agreement(row, expected, result)

    times = interleave(
        {"theirs": row.theirs.seconds, "ours": row.ours.seconds}, seconds, min_rounds
    )
    output.row(
        row.label,
        *(_duration(statistics.median(each) / row.steps) for each in times.values()),
        *output.ratio_cells(paired_ratio(times["theirs"], times["ours"])),
        difference,
        counts["served"],
        counts["handed_back"] or 0,
    )
