"""Times whole calls on one query and one key, which bounds the package's overhead from above."""

import argparse
import statistics
import timeit
from functools import partial
from typing import Any

import numpy as np

import lowtri

CALLS, ROUNDS = 2000, 15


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
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=rows, default=list(rows))
    times: dict[str, list[float]] = {name: [] for name in parser.parse_args().rows}

    for _ in range(ROUNDS):
        for name, samples in times.items():
            call = partial(lowtri.attention, q, q, q, **rows[name])
            samples.append(timeit.timeit(call, number=CALLS) / CALLS * 1e6)

    print(f"{lowtri.info()['cpu']}, {lowtri.info()['isa']}: microseconds a call")
    print(f"{'':8}{'median':>8}{'best':>8}")
    for name, samples in times.items():
        print(f"{name:8}{statistics.median(samples):8.2f}{min(samples):8.2f}")


if __name__ == "__main__":
    main()
