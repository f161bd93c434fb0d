"""llama.cpp end to end: its own benchmarks, with lowtri built in by the CMake flag and without."""

import importlib
import json
import os
import re
import statistics
import subprocess
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import native
from settings import Settings

import lowtri
from lowtri.compare._table import Table
from lowtri.compare._timing import MIN_ROUNDS, interleave, paired_ratio

SCRIPTS = native.ROOT / "scripts"
Command = list[str | Path]


def _native(program: str) -> tuple[Command, Command]:
    path = Path(os.environ["LOWTRI_LLAMA_BUILD"], "bin", program)
    return [path], ["env", f"LD_LIBRARY_PATH={os.environ['LOWTRI_GGML_BUILT_IN']}", path]


def _under_wine(program: str) -> tuple[Command, Command]:
    def build(*flags: str) -> Path:
        command: Command = [SCRIPTS / "llama-cross.sh", "windows", *flags, program]
        return Path(subprocess.check_output(command, text=True).strip(), f"{program}.exe")

    built = build("--stock")
    stock = built.replace(built.with_stem("stock"))
    return [SCRIPTS / "wine.sh", stock], [SCRIPTS / "wine.sh", build()]


class Row(NamedTuple):
    flags: str
    program: str = "llama-batched-bench"  # which times a prompt and the tokens after it in one run
    commands: Callable[[str], tuple[Command, Command]] = _native  # without lowtri, and with it


ROWS = {
    "llama-128": Row("-npp 128,128,128 -npl 1 -ntg 32 -c 512 --output-format jsonl"),
    "llama-4096": Row("-npp 4096 -npl 1 -ntg 64 -c 4352 --output-format jsonl"),
    "llama-shared": Row("-pps -kvu -npp 3072 -npl 8 -ntg 32 -c 4096 --output-format jsonl"),
    "llama-wine": Row("-p 0 -n 32 -d 2048 -r 5 -o jsonl", "llama-bench", _under_wine),
}


def _tokens_a_second(command: Command, with_lowtri: bool) -> dict[str, float]:
    environment = os.environ | {"LOWTRI_GGML_VERBOSE": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    served_all = re.search(r"served [1-9]\d* calls, handed 0 back", result.stderr)
    if result.returncode or bool(served_all) != with_lowtri:
        raise RuntimeError(f"llama.cpp did not run as asked: {result.stderr[-1000:]}")
    tests = [json.loads(line) for line in result.stdout.strip().splitlines()]
    if "samples_ts" in tests[0]:
        return {"generation": statistics.median(tests[0]["samples_ts"])}
    keys = {"prompt": "speed_pp", "generation": "speed_tg"}
    return {work: statistics.median(test[key] for test in tests) for work, key in keys.items()}


def _compare(stock: Command, ours: Command, kind: str, rounds: int) -> Iterator[tuple[object, ...]]:
    flags = ["-m", os.environ["LOWTRI_GGUF"], "-t", str(lowtri.info()["threads"])]
    flags += ["-ctk", kind, "-ctv", kind, "-fa"]
    forms = ["on", "off"] if kind in native.FLOAT_TYPES else ["on"]  # a quantised V needs it on
    samplers = {form: partial(_tokens_a_second, [*stock, *flags, form], False) for form in forms}
    samplers["lowtri"] = partial(_tokens_a_second, [*ours, *flags, "on"], True)
    runs = interleave(samplers, 0, rounds)
    for work in runs["lowtri"][0]:
        speeds = {side: [run[work] for run in own] for side, own in runs.items()}
        medians = {side: statistics.median(own) for side, own in speeds.items()}
        best = max(forms, key=medians.__getitem__)
        cells = f"{medians['lowtri']:.0f}", f"{medians[best]:.0f} (-fa {best})"
        yield work, *cells, paired_ratio(speeds["lowtri"], speeds[best])


def run(settings: Settings) -> None:
    ggml = importlib.import_module("peer_ggml").version()  # which needs the build to import
    table = Table(
        f"{Path(os.environ['LOWTRI_GGUF']).stem} on ggml {ggml}, in tokens a second",
        *("Row", "Cache", "Work", "With lowtri", "Without, at best", "Speedup"),
    )
    rounds = max(1, round(MIN_ROUNDS * settings.effort))
    for name, row in ROWS.items():
        # A cross build is made only for those who name its row.
        if settings.wants(name) and (settings.rows or row.commands is _native):
            stock, ours = ([*side, *row.flags.split()] for side in row.commands(row.program))
            for kind in settings.types or ["f16"]:
                for cells in _compare(stock, ours, kind, rounds):
                    table.row(name, kind, *cells)
