"""Times whole ONNX models with and without lowtri, in turns on the same number of threads.

A ratio is the stock runtime's time over lowtri's, both at the highest level of optimisation.
Outputs are compared first, and the run ends if they differ.
"""

import argparse
import itertools
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import output
from native import paired_ratio
from onnx_exports import Feeds, exported, long_minilm, minilm, minilm_feeds
from onnx_memory import run_bytes
from timing import interleave, sample

import lowtri
import lowtri.onnxruntime

MIN_ROUNDS = 9  # a 99% interval needs eight
PADDED = [512, 400, 290, 180, 70, 16]
ROW_SECONDS = 10
CPU = "CPUExecutionProvider"
INT8 = "model_quantized.onnx"
MEMORY = "memory"
MEMORY_TOKENS = 1024, 2048, 4096, 8192


class Row(NamedTuple):
    label: str
    make: Callable[[], tuple[Path, Feeds]]
    is_quantised: bool = False


def published(file: str, lengths: list[int]) -> Callable[[], tuple[Path, Feeds]]:
    return lambda: (minilm(file), minilm_feeds(lengths))


ROWS = {
    "minilm-batch": Row("MiniLM, 6 texts of 16 to 512 tokens", published("model.onnx", PADDED)),
    "minilm-query": Row("MiniLM, 12 tokens", published("model.onnx", [12])),
    "int8-batch": Row("MiniLM in int8, the 6 texts", published(INT8, PADDED), True),
    "int8-query": Row("MiniLM in int8, 12 tokens", published(INT8, [12]), True),
    "bert": Row("BERT base, 384 and 96 tokens", partial(exported, "bert", [384, 96])),
    "gpt2": Row("GPT-2, 512 tokens", partial(exported, "gpt2", [512])),
    "t5": Row("T5 small, 512 tokens to 129", partial(exported, "t5", [512])),
    "vit": Row("ViT base, one image", partial(exported, "vit", [1])),
    "whisper": Row("Whisper tiny, 30 s to 33 tokens", partial(exported, "whisper", [128])),
}


def distance(result: Any, expected: Any) -> float:
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))


def measure(row: Row, threads: int, effort: float) -> None:
    path, feeds = row.make()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    stock = onnxruntime.InferenceSession(path, options, [CPU])
    ours = lowtri.onnxruntime.InferenceSession(path, options)
    taken = [verdict["taken"] for verdict in lowtri.onnxruntime.report(ours)]

    expected, result = (session.run(None, feeds)[0] for session in (stock, ours))
    error = distance(result, expected)
    if row.is_quantised:
        # Rounding activations to bytes magnifies the last bit, so the float32 model is the judge.
        exact = onnxruntime.InferenceSession(minilm(), options, [CPU]).run(None, feeds)[0]
        agrees = distance(result, exact) <= 1.05 * distance(expected, exact)
    else:
        agrees = error <= 1e-4
    if not agrees:
        raise SystemExit(f"{row.label}: the outputs differ by {error:.2g}")

    def seconds(session: Any) -> float:
        return sample(partial(session.run, None), itertools.repeat(feeds))

    sides = {"stock": partial(seconds, stock), "lowtri": partial(seconds, ours)}
    times = interleave(sides, ROW_SECONDS * effort, MIN_ROUNDS)
    output.row(
        row.label,
        f"{sum(taken)} of {len(taken)}",
        *(f"{statistics.median(each) * 1e3:.2f} ms" for each in times.values()),
        *output.ratio_cells(paired_ratio(times["stock"], times["lowtri"])),
        f"{np.abs(result - expected).max():.1e}",
        f"{error:.0e}",
    )


def main() -> None:
    machine = lowtri.info()
    parser = argparse.ArgumentParser(prog="./run python-bench onnx", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=[*ROWS, MEMORY], default=[*ROWS, MEMORY])
    parser.add_argument("--threads", type=int, default=machine["threads"])
    parser.add_argument("--effort", type=float, default=1, help="multiplies the time on each row")
    options = parser.parse_args()
    if not (options.threads > 0 and options.effort > 0):
        parser.error("--threads and --effort must be positive")

    print(f"{machine['cpu']}, {machine['isa']}, {options.threads} threads", end="")
    print(f", ONNX Runtime {onnxruntime.__version__}")
    if timed := [name for name in options.rows if name != MEMORY]:
        columns = "Stock", "lowtri", "Ratio", "99% interval", "Largest difference", "Relative L2"
        output.heading("Against the stock runtime", "Work", "Layers fused", *columns)
    for name in timed:
        measure(ROWS[name], options.threads, options.effort)
    if MEMORY in options.rows:
        output.heading("What a run of MiniLM adds to peak memory", "Tokens", "Stock", "lowtri")
        model = long_minilm(max(MEMORY_TOKENS))
        for tokens in MEMORY_TOKENS:
            sizes = (
                run_bytes(model, tokens, side, options.threads) for side in ("stock", "lowtri")
            )
            output.row(tokens, *(f"{size >> 20} MiB" for size in sizes))


if __name__ == "__main__":
    main()
