"""Times a whole model with and without lowtri, and checks that its outputs agree."""

import argparse
import importlib
import math
import shlex
import sys
from pathlib import Path

from lowtri.compare._contest import Refusal
from lowtri.compare._table import LEGEND, Results, machine
from lowtri.compare._timing import MIN_ROUNDS

DIFFERS, BAD_INPUT = 1, 2
# The module of each kind of model, and the flags that it takes of those that not all take.
_HOSTS = {
    "transformers": ("batch", "dtype"),
    "onnx": ("batch", "dim"),
    "genai": (),
    "llama": ("builds", "bench_flags"),
}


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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m lowtri.compare", description=__doc__)
    add = parser.add_argument
    kinds = "a transformers model's name or folder, an export for onnxruntime-genai, or a file"
    add("model", metavar="MODEL", help=f"{kinds}: .onnx or .gguf")
    add("--lengths", type=counts, help="in tokens (128,512,2048; for ONNX, 32,128,512)")
    add("--batch", type=count, default=1, help="transformers and ONNX: sequences (1)")
    add("--threads", type=count, help="for both sides (the host's default)")
    add("--seconds", type=positive, default=5, help="for each row, past its least rounds (5)")
    add("--rounds", type=count, default=MIN_ROUNDS, help="the least; under 8 lowers the confidence")
    add("--tolerance", type=positive, help="in relative L2 (0.001; with 16-bit products, 0.1)")
    add("--dtype", choices=["float32", "bfloat16", "float16"], help="transformers (the model's)")
    add(
        "--dim",
        type=dimension,
        action="append",
        default=[],
        metavar="NAME=N",
        help="ONNX: the size of a dimension that is neither the batch nor the length",
    )
    add(
        "--builds",
        nargs=2,
        type=Path,
        metavar=("STOCK", "LOWTRI"),
        help="GGUF: llama-bench, or its build's folder, without lowtri and with it",
    )
    add(
        "--bench-flags",
        type=shlex.split,
        metavar="FLAGS",
        help="GGUF: for both of them, as in --bench-flags='-ctk q8_0 -ctv q8_0'",
    )
    return parser


def _host_of(path: Path) -> str:
    host = {".onnx": "onnx", ".gguf": "llama"}.get(path.suffix.lower())
    if path.is_dir():
        return "genai" if (path / "genai_config.json").is_file() else "transformers"
    if host and not path.exists():
        raise Refusal("there is no such file")
    if not host and path.exists():
        raise Refusal("give a model's folder or name, or an .onnx or .gguf file")
    if host == "onnx" and path.with_name("genai_config.json").is_file():
        return "genai"
    return host or "transformers"


def _compare(parser: argparse.ArgumentParser, options: argparse.Namespace) -> int:
    host = _host_of(Path(options.model))
    for flag in sorted({flag for flags in _HOSTS.values() for flag in flags} - {*_HOSTS[host]}):
        if getattr(options, flag) != parser.get_default(flag):
            raise Refusal(f"--{flag.replace('_', '-')} does not apply to this kind of model")
    comparison = importlib.import_module(f"lowtri.compare._{host}").Comparison(options)
    most = comparison.most_tokens or math.inf
    usual = [32, 128, 512] if host == "onnx" else [128, 512, 2048]
    lengths = options.lengths or sorted({min(each, most) for each in usual})
    if max(lengths) > most:
        raise Refusal(f"it has room for --lengths of up to {most}")

    print(machine())
    table, labels = Results(comparison.setting), set()
    for work in (work for length in lengths for work in comparison.works(length)):
        if work.label not in labels:  # some inputs have one size only
            labels.add(work.label)
            work.tolerance = options.tolerance or work.tolerance
            table.add(work, options.seconds, options.rounds)
    print(LEGEND)
    if table.agrees:
        print("llama-bench has no outputs to compare." if host == "llama" else "The outputs agree.")
        return 0
    print("The outputs differ by more than --tolerance. A model that quantises its activations")
    print("magnifies any change of rounding; for another, please report it.")
    return DIFFERS


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    try:
        return _compare(parser, options)
    except Exception as error:  # the hosts' own errors share no other class
        print(f"lowtri.compare: {options.model}: {error}", file=sys.stderr)
        return BAD_INPUT


if __name__ == "__main__":
    sys.exit(main())
