"""Times a whole model with and without lowtri, and checks that its outputs agree."""

import argparse
import importlib
import math
import sys
from pathlib import Path

import lowtri
from lowtri.compare import _contest

DIFFERS, BAD_INPUT = 1, 2
_COLUMNS = "{:<22} {:>10} {:>10}  {:<20} {:>15} {:>11}"
_ONNX_LENGTHS, _TRANSFORMERS_LENGTHS = [32, 128, 512], [128, 512, 2048]


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def counts(text: str) -> list[int]:
    return [count(each) for each in text.split(",")]


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    return name, count(size)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m lowtri.compare", description=__doc__)
    add = parser.add_argument
    add("model", metavar="MODEL", help="a transformers model's name or folder, or an ONNX file")
    add("--lengths", type=counts, help="in tokens (128,512,2048; for ONNX, 32,128,512)")
    add("--batch", type=count, default=1, help="sequences (1)")
    add("--threads", type=count, help="for both sides (the host's default)")
    add("--seconds", type=positive, default=5, help="for each row, past its 8 rounds (5)")
    add("--tolerance", type=positive, help="in relative L2 (0.001; in a 16-bit type, 0.1)")
    add(
        "--dtype",
        choices=["float32", "bfloat16", "float16"],
        help="transformers only (the model's)",
    )
    add(
        "--dim",
        type=dimension,
        action="append",
        default=[],
        metavar="NAME=N",
        help="ONNX only: the size of a dimension that is neither the batch nor the length",
    )
    return parser.parse_args()


def _print_row(work: _contest.Work, options: argparse.Namespace) -> bool:
    """False if the outputs differ."""
    distance = _contest.difference(work.stock.result(), work.ours.result())
    timing = _contest.time_in_turns(work, options.seconds)
    ratio, share = timing.ratio, work.attention_share()
    agrees = distance <= (options.tolerance or work.tolerance)
    # All else takes the same time on both sides.
    stock_share = max(1 - (1 - share) / ratio.median, 0)
    row = _COLUMNS.format(
        work.label,
        f"{1e3 * timing.stock_seconds:.1f}",
        f"{1e3 * timing.our_seconds:.1f}",
        f"{ratio.median:.2f}x [{ratio.low:.2f}, {ratio.high:.2f}]",
        f"{stock_share:.0%} to {share:.0%}",
        f"{distance:.1e}",
    )
    print(row + ("" if agrees else "  too large"), flush=True)
    return agrees


def _compare(options: argparse.Namespace) -> int:
    path = Path(options.model)
    is_onnx = path.suffix.lower() == ".onnx"
    if is_onnx != path.is_file():
        raise _contest.Refusal(
            "there is no such file"
            if is_onnx
            else "give a model's folder or name, or an .onnx file"
        )
    host = importlib.import_module("lowtri.compare." + ("_onnx" if is_onnx else "_transformers"))
    comparison = host.Comparison(options)
    most = comparison.most_tokens or math.inf
    usual = _ONNX_LENGTHS if is_onnx else _TRANSFORMERS_LENGTHS
    lengths = options.lengths or sorted({min(each, most) for each in usual})
    if max(lengths) > most:
        raise _contest.Refusal(f"it has room for --lengths of up to {most}")

    info = lowtri.info()
    print(f"{info['cpu']}, {info['isa']}\n{comparison.setting}\n")
    print(_COLUMNS.format("", "stock ms", "lowtri ms", "whole model", "attention", "difference"))
    agreed = [_print_row(work, options) for each in lengths for work in comparison.works(each)]
    print(f"\nRatios have a {_contest.CONFIDENCE:.0%} interval; one that holds 1.00 shows no gain.")
    print("Attention is its share of the time, without lowtri and with it.")
    if all(agreed):
        print("The outputs agree.")
        return 0
    print("The outputs differ by more than --tolerance. A model that quantises its activations")
    print("magnifies any change of rounding; for another, please report it.")
    return DIFFERS


def main() -> int:
    options = _parse()
    try:
        return _compare(options)
    except Exception as error:  # the hosts' own errors share no other class
        print(f"lowtri.compare: {options.model}: {error}", file=sys.stderr)
        return BAD_INPUT


if __name__ == "__main__":
    sys.exit(main())
