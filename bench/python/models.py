"""Times decode steps and whole PyTorch models against sdpa, in turns on the same threads.

A ratio is sdpa's time over lowtri's. Outputs are compared first, and the run ends if they differ.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import torch
import transformers
import turns
import workloads

# What makes a row, and the seconds to spend on each of its lines.
ROWS: dict[str, tuple[Callable[[], Iterator[turns.Row]], float]] = {
    "decode-1": (partial(workloads.decode, 9, 3, 1), 2),
    "decode-128": (partial(workloads.decode, 9, 3, 128), 2),
    "decode-512": (partial(workloads.decode, 12, 12, 512), 2),
    "minilm-query": (partial(workloads.minilm, [12]), 10),
    "minilm-batch": (partial(workloads.minilm, torch.linspace(12, 400, 16).int().tolist()), 20),
    "smollm-64": (partial(workloads.smollm, 64), 30),
    "smollm-4096": (partial(workloads.smollm, 4096), 30),
    "unet": (workloads.unet, 20),
    "vit": (workloads.vit, 15),
    "encoder": (workloads.encoder, 12),
}
QUALITY = "perplexity"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run python-bench models", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=[*ROWS, QUALITY], default=[*ROWS, QUALITY])
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--effort", type=float, default=1, help="multiplies the time on each row")
    options = parser.parse_args()
    if not (options.threads > 0 and options.effort > 0):
        parser.error("--threads and --effort must be positive")

    torch.set_num_threads(options.threads)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", "The PyTorch API of nested tensors")
    warnings.filterwarnings("ignore", "`past_key_values` is deprecated")
    with torch.no_grad():
        if timed := [name for name in options.rows if name != QUALITY]:
            turns.heading("Against sdpa, in float32")
        for make, seconds in (ROWS[name] for name in timed):
            torch.manual_seed(0)
            for row in make():
                turns.measure(row, seconds * options.effort)
        if QUALITY in options.rows:
            workloads.cache_quality()


if __name__ == "__main__":
    main()
