"""Times forward plus backward against PyTorch, and fine-tunes a model with each.

A ratio is the other side's time over lowtri's. Gradients or losses are compared first.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import fine_tuning
import native
import rows
import torch
from torch.nn.functional import scaled_dot_product_attention

import lowtri.torch
from lowtri.compare._contest import Side, Work, time_in_turns
from lowtri.compare._table import Table, milliseconds

LONG = native.Shape(8, 2, 128, 8192, 8192)
WINDOW = 512
DOCUMENTS = (700, 150, 1300, 420, 2100, 90, 560, 1024, 333, 1515)


def _both_passes(shape: native.Shape, attend: Callable[..., torch.Tensor]) -> Side:
    """The side's result is dK."""
    torch.manual_seed(0)
    q, d_out = torch.randn(2, 1, shape.heads, shape.queries, shape.width)
    k, v = torch.randn(2, 1, shape.kv_heads, shape.keys, shape.width)
    leaves = [each.requires_grad_() for each in (q, k, v)]
    return Side(lambda: torch.autograd.grad(attend(*leaves), leaves, d_out)[1:2])


def against_pytorch(drops: bool) -> Iterator[Work]:
    ours = partial(lowtri.torch.scaled_dot_product_attention, is_causal=True, enable_gqa=True)
    theirs = partial(scaled_dot_product_attention, is_causal=True, enable_gqa=True)
    pairs = {
        "": (theirs, ours, 1e-5),
        ", half": (theirs, partial(lowtri.torch.attention, causal=True, precision="half"), 1e-3),
    }
    if drops:  # the two drop different weights
        pairs = {
            ", dropout 0.1": (partial(theirs, dropout_p=0.1), partial(ours, dropout_p=0.1), 0.6)
        }
    for name in ("1b-1k", "8b-2k"):
        for variant, (baseline, contender, tolerance) in pairs.items():
            sides = (_both_passes(native.suite()[name], each) for each in (baseline, contender))
            yield Work(name + variant, next(sides), next(sides), tolerance)


def sparse_masks(effort: float) -> None:
    documents = torch.arange(len(DOCUMENTS)).repeat_interleave(torch.tensor(DOCUMENTS))
    masks: dict[str, dict[str, Any]] = {
        "causal": {},
        f"window of {WINDOW}": {"window": (WINDOW - 1, 0)},
        f"{len(DOCUMENTS)} packed documents": {"q_segments": documents, "key_segments": documents},
    }
    q, k = torch.empty(1, 1, LONG.queries, 1), torch.empty(1, 1, LONG.keys, 1)
    pairs = {name: lowtri.count(q, k, causal=True, **masks[name]).allowed_pairs for name in masks}
    causal, *sparse = (
        _both_passes(LONG, partial(lowtri.torch.attention, causal=True, **rules))
        for rules in masks.values()
    )
    title = f"Forward plus backward at {LONG.keys} tokens, beside causal"
    table = Table(title, "Mask", "ms", "Speed per visible pair")
    for name, side in zip(list(masks)[1:], sparse, strict=True):
        _, seconds, ratio = time_in_turns(causal, side, 5 * effort)
        table.row(name, milliseconds(seconds), ratio.scaled(pairs[name] / pairs["causal"]))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run python-bench training", description=__doc__)
    sections = ["pytorch", "dropout", "masks", "lora"]
    parser.add_argument("--sections", nargs="+", choices=sections, default=sections)
    parser.add_argument("--effort", type=float, default=1, help="multiplies the time on each row")
    parser.add_argument("--steps", type=int, default=20, help="of fine-tuning")
    parser.add_argument("--tokens", type=int, default=2048, help="in each of those steps")
    options = parser.parse_args()
    if min(options.effort, options.steps, options.tokens - 1) <= 0:
        parser.error("--effort and --steps must be positive, and --tokens at least 2")

    timed = {
        name: rows.Row(partial(against_pytorch, name == "dropout"), 5)
        for name in options.sections
        if name in ("pytorch", "dropout")
    }
    setting = f"Forward plus backward, causal, in float32, against PyTorch {torch.__version__}"
    rows.measure(setting, timed, options.effort)
    if "masks" in options.sections:
        sparse_masks(options.effort)
    if "lora" in options.sections:
        fine_tuning.compare(options.steps, options.tokens)


if __name__ == "__main__":
    main()
