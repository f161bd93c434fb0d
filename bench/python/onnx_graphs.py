"""Times graphs of nothing but spelled-out attention, with and without lowtri, in turns.

A ratio is the stock runtime's time over lowtri's. Outputs are compared first, and the run ends if
they differ. The `random` graphs have padding. The `declared` ones have no mask, heads of any width
and fixed shapes, so that the provider may leave them to the runtime.
"""

import argparse
import statistics
from contextlib import suppress

import numpy as np
import onnxruntime
from onnx_builder import Builder
from onnx_spelled import Spelled, Term, random_case

import lowtri
from lowtri.compare.__main__ import count
from lowtri.compare._contest import Refusal, Timing, time_in_turns
from lowtri.compare._onnx import Sessions
from lowtri.compare._table import Table, machine, milliseconds
from lowtri.compare._timing import TURN_SECONDS

ROW_SECONDS = 1
DRAWN = "random", "declared"
ANY_WIDTH = 4, 8, 16, 64, 128, 256, 512, 1024
MOST_RANDOM_WORK = 1 << 26
SLOWEST_SHOWN = 8
COLUMNS = "Graph", "Stock ms", "lowtri ms", "Ratio"

BIAS, PADDING = Term("Add", "bias"), Term("Add", "keys", -1e4)
ROWS = {
    "causal-left": Spelled((Term("Add", "causal", -1e4), PADDING), pads_left=True),
    "relative": Spelled((BIAS, Term("Add", "rows", -1e4))),
    "hidden-rows": Spelled((Term("Add", "rows", -np.inf),)),
    "filled-rows": Spelled((Term("Where", "rows", -1e9),)),
    "wide": Spelled(width=1152),
    "decode": Spelled((Term("Where", "keys", -1e9),), (1024, 800, 512, 256), queries=1, keys=1024),
    "transposed": Spelled(queries=1, keys=1024, layout="transposed K"),
    "width-4": Spelled(queries=1, keys=1024, width=4),
    "width-16": Spelled(queries=4, keys=2048, width=16),
    "4-tokens": Spelled((PADDING,), (4, 3, 2, 1) * 16, queries=4, keys=4),
    "17-tokens": Spelled((PADDING,), (17, 13, 8, 4) * 16, queries=17, keys=17),
    "swin": Spelled((BIAS, Term("Add", "rows", -100)), (49, 49, 49, 28) * 16, 3, 49, 49, 32),
}


def measure(case: Spelled, threads: int, seconds: float, declares_shapes: bool = False) -> Timing:
    graph = Builder()
    graph.declares_shapes = declares_shapes
    work = Sessions(graph.model(case.build(graph)), threads).work(str(case), graph.feeds)
    expected, result = (side.once().outputs[0] for side in (work.stock, work.ours))
    if not np.allclose(result, expected, rtol=0, atol=1e-4, equal_nan=True):
        raise SystemExit(f"{case}: the outputs differ")
    return time_in_turns(work.stock, work.ours, seconds, turn_seconds=TURN_SECONDS)


def _cells(timing: Timing) -> tuple[object, ...]:
    return milliseconds(timing.stock_seconds), milliseconds(timing.our_seconds), timing.ratio


def measure_random(graphs: int, threads: int, is_declared: bool) -> None:
    kind = "of fixed shapes" if is_declared else "with padding"
    table, timed = Table(f"The slowest of {graphs} random graphs {kind}", *COLUMNS), []
    for seed in range(graphs):
        if is_declared:
            case = random_case(Builder(seed), MOST_RANDOM_WORK, ANY_WIDTH)._replace(terms=())
            with suppress(Refusal):
                timed.append((case, measure(case, threads, 0, declares_shapes=True)))
        else:
            case = random_case(Builder(seed), MOST_RANDOM_WORK)
            timed.append((case, measure(case, threads, 0)))
    for case, timing in sorted(timed, key=lambda each: each[1].ratio)[:SLOWEST_SHOWN]:
        table.row(case, *_cells(timing))
    ratios = [timing.ratio.median for _, timing in timed]
    slower = sum(ratio < 0.95 for ratio in ratios)
    print(f"\nThe median is {statistics.median(ratios):.2f}x, and {slower} are under 0.95x.")
    print(f"{graphs - len(timed)} were left to the runtime.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run python-bench onnx-graphs", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=[*ROWS, *DRAWN], default=[*ROWS, *DRAWN])
    parser.add_argument("--graphs", type=count, default=200, help="how many random ones")
    parser.add_argument("--threads", type=count, default=lowtri.info()["threads"])
    options = parser.parse_args()

    print(f"{machine()}, {options.threads} threads, ONNX Runtime {onnxruntime.__version__}")
    if named := [name for name in options.rows if name in ROWS]:
        table = Table("Against the stock runtime", *COLUMNS)
        for name in named:
            table.row(name, *_cells(measure(ROWS[name], options.threads, ROW_SECONDS)))
    for name in filter(options.rows.__contains__, DRAWN):
        measure_random(options.graphs, options.threads, name == "declared")


if __name__ == "__main__":
    main()
