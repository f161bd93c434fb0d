"""Times graphs of nothing but spelled-out attention, with and without lowtri, in turns.

A ratio is the stock runtime's time over lowtri's. Outputs are compared first, and the run ends if
they differ.
"""

import argparse
import itertools
import statistics
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import output
from native import Interval, paired_ratio
from onnx_builder import Builder
from onnx_spelled import Spelled, Term, random_case
from timing import interleave, sample

import lowtri
import lowtri.onnxruntime

MIN_ROUNDS = 9  # a 99% interval needs eight
ROW_SECONDS = 1
RANDOM = "random"
MOST_RANDOM_WORK = 1 << 26
SLOWEST_SHOWN = 8
COLUMNS = "Graph", "Stock", "lowtri", "Ratio", "99% interval"

BIAS, PADDING = Term("Add", "bias"), Term("Add", "keys", -1e4)
ROWS = {
    "causal-left": Spelled((Term("Add", "causal", -1e4), PADDING), pads_left=True),
    "relative": Spelled((BIAS, Term("Add", "rows", -1e4))),
    "hidden-rows": Spelled((Term("Add", "rows", -np.inf),)),
    "filled-rows": Spelled((Term("Where", "rows", -1e9),)),
    "wide": Spelled(width=1152),
    "decode": Spelled((Term("Where", "keys", -1e9),), (1024, 800, 512, 256), queries=1, keys=1024),
    "transposed": Spelled(queries=1, keys=1024, layout="transposed K"),
    "4-tokens": Spelled((PADDING,), (4, 3, 2, 1) * 16, queries=4, keys=4),
    "17-tokens": Spelled((PADDING,), (17, 13, 8, 4) * 16, queries=17, keys=17),
    "swin": Spelled((BIAS, Term("Add", "rows", -100)), (49, 49, 49, 28) * 16, 3, 49, 49, 32),
}


class Timed(NamedTuple):
    ratio: Interval
    cells: tuple[str, ...]


def measure(label: str, case: Spelled, threads: int, seconds: float) -> Timed:
    graph = Builder()
    model = graph.model(case.build(graph))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")
    stock = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    ours = lowtri.onnxruntime.InferenceSession(model, options)
    expected, result = (session.run(None, graph.feeds)[0] for session in (stock, ours))
    if not np.allclose(result, expected, rtol=0, atol=1e-4, equal_nan=True):
        raise SystemExit(f"{label}: the outputs differ")

    def turn(session: Any) -> float:
        return sample(partial(session.run, None), itertools.repeat(graph.feeds))

    sides = {"stock": partial(turn, stock), "lowtri": partial(turn, ours)}
    times = interleave(sides, seconds, MIN_ROUNDS)
    ratio = paired_ratio(times["stock"], times["lowtri"])
    medians = (f"{statistics.median(each) * 1e3:.3f} ms" for each in times.values())
    return Timed(ratio, (label, *medians, *output.ratio_cells(ratio)))


def measure_random(count: int, threads: int) -> None:
    output.heading(f"The slowest of {count} random graphs with padding", *COLUMNS)
    cases = (random_case(Builder(seed), MOST_RANDOM_WORK) for seed in range(count))
    timed = [measure(str(case), case, threads, 0) for case in cases]
    timed.sort(key=lambda each: each.ratio.median)
    for each in timed[:SLOWEST_SHOWN]:
        output.row(*each.cells)
    ratios = [each.ratio.median for each in timed]
    slower = sum(ratio < 0.95 for ratio in ratios)
    print(f"\nThe median is {statistics.median(ratios):.2f}x, and {slower} are under 0.95x.")


def main() -> None:
    machine = lowtri.info()
    parser = argparse.ArgumentParser(prog="./run python-bench onnx-graphs", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=[*ROWS, RANDOM], default=[*ROWS, RANDOM])
    parser.add_argument("--graphs", type=int, default=200, help="how many random ones")
    parser.add_argument("--threads", type=int, default=machine["threads"])
    options = parser.parse_args()
    if not (options.threads > 0 and options.graphs > 0):
        parser.error("--threads and --graphs must be positive")

    print(f"{machine['cpu']}, {machine['isa']}, {options.threads} threads", end="")
    print(f", ONNX Runtime {onnxruntime.__version__}")
    if named := [name for name in options.rows if name != RANDOM]:
        output.heading("Against the stock runtime", *COLUMNS)
    for name in named:
        output.row(*measure(name, ROWS[name], options.threads, ROW_SECONDS).cells)
    if RANDOM in options.rows:
        measure_random(options.graphs, options.threads)


if __name__ == "__main__":
    main()
