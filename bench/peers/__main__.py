"""Times lowtri against PyTorch, ggml, ONNX Runtime, OpenVINO and vLLM, itself, or another commit.

Prints Markdown. Lists are separated by commas. LOWTRI_ISA and LOWTRI_THREADS apply.
"""

import argparse
import math
import sys
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import builds
import comparisons
import native
import peer
import section_against
import section_forms
import section_llama
import section_real
import section_shapes
import section_small
import section_suite
import section_sweep
from settings import Settings

import lowtri
from lowtri.compare._table import machine

SECTIONS: dict[str, Callable[[Settings], None]] = {
    "suite": section_suite.run,
    "causal": partial(comparisons.run, "Causal over full", comparisons.causal),
    "types": partial(comparisons.run, "f16 beside f32", comparisons.types),
    "masks": partial(comparisons.run, "Masks", comparisons.masks),
    "caches": partial(comparisons.run, "Caches", comparisons.caches),
    "half": partial(comparisons.run, 'precision="half"', comparisons.half),
    "fast": partial(comparisons.run, 'precision="fast"', comparisons.fast),
    "reproducible": partial(comparisons.run, "reproducible=True", comparisons.reproducible),
    "awkward": section_forms.awkward,
    "visible": section_forms.visible,
    "memory": section_small.memory,
    "tiny": section_small.tiny_call,
    "real": section_real.run,
    "shapes": section_shapes.run,
    "sweep": section_sweep.run,
    "llama.cpp": section_llama.run,
}


def add_list(parser: argparse.ArgumentParser, flag: str, names: Iterable[str], note: str) -> None:
    known = list(names)

    def parse(text: str) -> list[str]:
        chosen = list(dict.fromkeys(name.strip() for name in text.split(",")))
        for name in chosen:
            if name not in known:
                raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(known)}")
        return chosen

    parser.add_argument(flag, type=parse, metavar="LIST", help=f"{', '.join(known)} ({note})")


def parse_flags() -> Settings:
    parser = argparse.ArgumentParser(prog="./run peers", description=__doc__)
    rows = [*native.suite(), *comparisons.EXTRA_ROWS, *section_sweep.AXES, *section_llama.ROWS]
    sections = SECTIONS | section_against.SECTIONS
    add_list(parser, "--sections", sections, "default: all but llama.cpp; with a list below, suite")
    add_list(parser, "--rows", rows, "the first column of a table; default: all")
    add_list(
        parser, "--types", native.CACHE_TYPES, "for --against, suite, memory, sweep and llama.cpp"
    )
    add_list(parser, "--peers", [*peer.NAMES, "none"], "default: all")
    parser.add_argument(
        "--against", metavar="COMMIT", help="time suite, hot, steps or masks beside that commit"
    )
    parser.add_argument("--effort", type=float, default=1, help="multiplies the number of samples")
    parser.add_argument("--chart", type=Path, default=native.BUILD / "sweep.html", metavar="FILE")
    parser.add_argument("--verbose", action="store_true", help="list each form that a peer tried")
    parser.add_argument("--needs", action="store_true", help=argparse.SUPPRESS)
    flags = parser.parse_args(namespace=Settings())

    if not 0 < flags.effort < math.inf:
        parser.error(f"--effort is {flags.effort}, not a positive number")
    if flags.chart.is_dir() or not flags.chart.parent.is_dir():
        parser.error(f"--chart is {flags.chart}, not a file in a folder that exists")
    if flags.against is not None:
        if flags.peers or not set(flags.sections or ()) <= set(section_against.SECTIONS):
            parser.error("--against takes no --peers, and only suite, hot, steps and masks")
        flags.sections, flags.peers = flags.sections or ["suite"], ["none"]
    elif not set(flags.sections or ()) <= set(SECTIONS):
        parser.error("the sections hot and steps need --against")
    if not flags.sections:
        narrowed = flags.rows or flags.types or flags.peers
        flags.sections = ["suite"] if narrowed else [s for s in SECTIONS if s != "llama.cpp"]
    if flags.sections == ["suite"] and not set(flags.rows or ()) <= set(native.suite()):
        parser.error("--rows names a row outside the suite: choose its section with --sections")
    peers = [name for name in flags.peers or peer.NAMES if name != "none"]
    flags.peers = peers if "suite" in flags.sections else []
    return flags


def main() -> None:
    flags = parse_flags()
    if flags.needs:  # scripts/peers.sh installs only what these need
        print(*flags.sections, *flags.peers)
        return
    if flags.against is not None:
        section_against.run(builds.resolve(flags.against), flags)
        return
    print(f"{machine()}, {lowtri.info()['threads']} threads")
    for section in flags.sections:
        SECTIONS[section](flags)


if __name__ == "__main__":
    try:
        main()
    except (RuntimeError, ValueError) as error:
        sys.exit(f"peers: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
