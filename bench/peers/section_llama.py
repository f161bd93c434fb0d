"""llama.cpp end to end: one build's llama-bench, with lowtri preloaded and without."""

import json
import os
import re
import statistics
import subprocess
from functools import partial
from pathlib import Path

import native
import output
import timing
from settings import Settings

import lowtri

# The tokens of context, and the rounds.
ROWS = {"llama-128": (128, 9), "llama-4096": (4096, 3)}
GENERATED_TOKENS = 32


def _seconds_per_token(flags: list[str], with_lowtri: bool) -> float:
    program = Path(os.environ["LOWTRI_LLAMA_BUILD"], "bin/llama-bench")
    command = [str(program), "-m", os.environ["LOWTRI_GGUF"], "-o", "json", *flags]
    preload = {"LD_PRELOAD": os.environ["LOWTRI_GGML_PRELOAD"], "LOWTRI_GGML_VERBOSE": "1"}
    environment = os.environ | (preload if with_lowtri else {})
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    served_all = re.search(r"served [1-9]\d* calls, handed 0 back", result.stderr)
    if result.returncode or bool(served_all) != with_lowtri:
        raise RuntimeError(f"llama-bench did not run as asked: {result.stderr[-1000:]}")
    (test,) = json.loads(result.stdout)
    return 1 / float(statistics.median(test["samples_ts"]))


def _print_row(row: str, kind: str, work: str, flags: str, effort: float) -> None:
    _, rounds = ROWS[row]
    flags += f" -t {lowtri.info()['threads']} -ctk {kind} -ctv {kind} -fa"
    # A quantised V needs flash attention.
    forms = ["on", "off"] if kind in native.FLOAT_TYPES else ["on"]
    samplers = {form: partial(_seconds_per_token, [*flags.split(), form], False) for form in forms}
    ours = partial(_seconds_per_token, [*flags.split(), "on"], True)
    in_turn = {"on": samplers["on"], "lowtri": ours} | samplers
    samples = timing.interleave(in_turn, 0, max(1, round(rounds * effort)))

    speeds = {name: 1 / statistics.median(values) for name, values in samples.items()}
    best = max(forms, key=speeds.__getitem__)
    ratio = native.paired_ratio(samples[best], samples["lowtri"]).median
    output.row(
        *(row, kind, work, f"{speeds['lowtri']:.0f}", f"{speeds[best]:.0f} (-fa {best})"),
        f"{ratio:.2f}x",
    )


def run(settings: Settings) -> None:
    model, precision = Path(os.environ["LOWTRI_GGUF"]).stem, os.getenv("LOWTRI_GGML_PRECISION")
    output.heading(
        f"llama.cpp on {model}, at {precision or 'default'} precision, in tokens a second",
        *("Row", "Cache", "Work", "With lowtri", "Without, at best", "Speed-up"),
    )
    for row in filter(settings.wants, ROWS):
        tokens = ROWS[row][0]
        # A long prompt warms itself up.
        prompt = f"-p {tokens} -n 0 " + ("-r 5" if tokens < 1024 else "-r 1 --no-warmup")
        generation = f"-p 0 -n {GENERATED_TOKENS} -d {tokens} -r 5"
        for kind in settings.types or ["f16"]:
            _print_row(row, kind, "prompt", prompt, settings.effort)
            _print_row(row, kind, "generation", generation, settings.effort)
