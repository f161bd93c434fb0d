"""A benchmark as named rows over lowtri.compare, which checks and times each."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from lowtri.compare.__main__ import count, positive
from lowtri.compare._contest import Work
from lowtri.compare._table import LEGEND, Results, machine
from lowtri.compare._timing import MIN_ROUNDS

LABEL_WIDTH = 56


class Row(NamedTuple):
    works: Callable[[], Iterable[Work]]
    seconds: float  # for each of them
    rounds: int = MIN_ROUNDS


def parse(name: str, about: str | None, rows: list[str], threads: int) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"./run python-bench {name}", description=about)
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--threads", type=count, default=threads)
    parser.add_argument("--effort", type=positive, default=1, help="multiplies the time on a row")
    parser.add_argument("--rounds", type=count, help="the least on a row; a 99%% interval needs 8")
    return parser.parse_args()


def measure(
    setting: str, rows: Mapping[str, Row], effort: float, rounds: int | None = None
) -> None:
    """Ends the run if the two sides' outputs differ."""
    if not rows:
        return
    print(machine())
    table = Results(setting, LABEL_WIDTH)
    for row in rows.values():
        for work in row.works():
            table.add(work, effort * row.seconds, rounds or row.rounds)
    print(LEGEND, flush=True)
    if not table.agrees:
        raise SystemExit("some outputs differ")
