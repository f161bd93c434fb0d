"""llama.cpp end to end: its own benchmarks, with lowtri built in by the CMake flag and without."""

import json
import os
import re
import statistics
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import native
import output
import timing
from settings import Settings

import lowtri

SCRIPTS = Path(__file__).parents[2] / "scripts"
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


@dataclass(frozen=True)
class Row:
    works: dict[str, str]  # the flags of each
    rounds: int = 8  # the fewest that give an interval
    program: str = "llama-bench"
    commands: Callable[[str], tuple[Command, Command]] = _native  # without lowtri, and with it


def _generation(depth: int) -> dict[str, str]:
    return {"generation": f"-p 0 -n 32 -d {depth} -r 5 -o jsonl"}


ROWS = {
    "llama-128": Row({"prompt": "-p 128 -n 0 -r 5 -o jsonl"} | _generation(128), rounds=9),
    # A long prompt warms itself up.
    "llama-4096": Row({"prompt": "-p 4096 -n 0 -r 1 --no-warmup -o jsonl"} | _generation(4096)),
    "llama-shared": Row(
        {"generation": "-pps -kvu -npp 3072 -npl 8 -ntg 32 -c 4096 --output-format jsonl"},
        program="llama-batched-bench",
    ),
    "llama-wine": Row(_generation(2048), commands=_under_wine),
}


def _seconds_per_token(command: Command, with_lowtri: bool) -> float:
    environment = os.environ | {"LOWTRI_GGML_VERBOSE": "1"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    served_all = re.search(r"served [1-9]\d* calls, handed 0 back", result.stderr)
    if result.returncode or bool(served_all) != with_lowtri:
        raise RuntimeError(f"llama.cpp did not run as asked: {result.stderr[-1000:]}")
    test = json.loads(result.stdout)
    return 1 / float(test.get("speed_tg") or statistics.median(test["samples_ts"]))


def _compare(stock: Command, ours: Command, flags: str, kind: str, rounds: int) -> list[str]:
    flags += f" -t {lowtri.info()['threads']} -ctk {kind} -ctv {kind} -fa"
    arguments = ["-m", os.environ["LOWTRI_GGUF"], *flags.split()]
    # A quantised V needs flash attention.
    forms = ["on", "off"] if kind in native.FLOAT_TYPES else ["on"]
    samplers = {
        form: partial(_seconds_per_token, [*stock, *arguments, form], False) for form in forms
    }
    samplers["lowtri"] = partial(_seconds_per_token, [*ours, *arguments, "on"], True)
    samples = timing.interleave(samplers, 0, rounds)

    speeds = {name: 1 / statistics.median(values) for name, values in samples.items()}
    best = max(forms, key=speeds.__getitem__)
    ratio = native.paired_ratio(samples[best], samples["lowtri"])
    return [
        f"{speeds['lowtri']:.0f}",
        f"{speeds[best]:.0f} (-fa {best})",
        *output.ratio_cells(ratio),
    ]


def run(settings: Settings) -> None:
    model, precision = Path(os.environ["LOWTRI_GGUF"]).stem, lowtri.info()["precision"]
    output.heading(
        f"llama.cpp on {model}, at {precision} precision, in tokens a second",
        *("Row", "Cache", "Work", "With lowtri", "Without, at best", "Speed-up", "99% interval"),
    )
    # A cross build is made only for those who name its row.
    for name in settings.rows or [name for name, row in ROWS.items() if row.commands is _native]:
        if not (row := ROWS.get(name)):
            continue
        stock, ours = row.commands(row.program)
        rounds = max(1, round(row.rounds * settings.effort))
        for kind in settings.types or ["f16"]:
            for work, flags in row.works.items():
                output.row(name, kind, work, *_compare(stock, ours, flags, kind, rounds))
