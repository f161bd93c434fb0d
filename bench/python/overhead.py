"""Times whole calls on one query and one key, which bounds the package's overhead from above."""

import argparse
import itertools
import statistics
from functools import partial
from typing import Any

import numpy as np

import lowtri
from lowtri.compare._table import Table, machine
from lowtri.compare._timing import interleave, seconds_per_call

SECONDS, ROUNDS = 3, 15


def main() -> None:
    q = np.ones((1, 1, 1, 32), np.float32)
    lens = np.ones(1, np.int32)
    rows: dict[str, dict[str, Any]] = {
        "plain": {},
        "causal": {"causal": True},
        "decode": {"causal": True, "cache_lens": lens, "scale": 0.5, "out": np.empty_like(q)},
        "list": {"causal": True, "cache_lens": [1]},
        "window": {"causal": True, "window": (7, 0)},
        "mask": {"visible": np.ones((1, 1), bool)},
        "bias": {"bias": np.zeros((1, 1), np.float32)},
        "paged": {"causal": True, "cache_lens": lens, "page_table": np.zeros((1, 1), np.int32)},
    }
    parser = argparse.ArgumentParser(prog="./run python-bench overhead", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=rows, default=list(rows))
    calls = {
        name: partial(lowtri.attention, k=q, v=q, **rows[name]) for name in parser.parse_args().rows
    }
    samplers = {
        name: partial(seconds_per_call, call, itertools.repeat(q)) for name, call in calls.items()
    }
    times = interleave(samplers, SECONDS, ROUNDS)

    print(machine())
    table = Table("Microseconds a call", "Rules", "Median", "Best")
    for name, seconds in times.items():
        table.row(name, f"{statistics.median(seconds) * 1e6:.2f}", f"{min(seconds) * 1e6:.2f}")


if __name__ == "__main__":
    main()
