"""A GGUF file, in the llama-bench of a stock llama.cpp and of one that has lowtri."""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from lowtri.compare._contest import Refusal, Side, Timed, Work

_TOKENS = 16  # a turn's first ones are slow, since each turn is a new process


def _program(build: Path) -> str:
    places = build, *(build / each / "llama-bench" for each in (".", "bin", "bin/Release"))
    for place in places:
        if found := shutil.which(place.absolute()):
            return str(found)
    raise Refusal(f"{build} is neither llama-bench nor a build that has it")


class Comparison:
    most_tokens = 0  # llama-bench runs past a model's context

    def __init__(self, options: argparse.Namespace) -> None:
        if not options.builds:
            raise Refusal("give --builds STOCK LOWTRI: llama.cpp, built without lowtri and with it")
        self.stock, self.ours = map(_program, options.builds)
        self.flags = ["-m", options.model, *(options.bench_flags or [])]
        if options.threads:
            self.flags += ["-t", str(options.threads)]
        (stock, stock_calls), (ours, our_calls) = (
            self._recorded(program, "-p 0 -n 1") for program in (self.stock, self.ours)
        )
        if stock_calls:
            raise Refusal(f"{self.stock} has lowtri in it: --builds takes the stock one first")
        if not our_calls:
            raise Refusal(
                f"{self.ours} never called lowtri: it lacks it, or flash attention is off"
            )
        commits = " and ".join(dict.fromkeys(each["build_commit"] for each in (stock, ours)))
        self.setting = (
            f"{stock['model_type']} on a cache of {stock['type_k']}, against llama.cpp {commits}, "
            f"on {stock['n_threads']} threads"
        )

    def _bench(self, program: str, flags: str, **environment: str) -> Any:
        command = [program, *self.flags, *flags.split(), "-r", "1", "-o", "json"]
        done = subprocess.run(command, env=os.environ | environment, capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip().splitlines()[-1:]
            raise Refusal(": ".join([f"{program} ended with status {done.returncode}", *said]))
        if len(tests := json.loads(done.stdout)) != 1:
            raise Refusal(f"--bench-flags must leave llama-bench one test, not {len(tests)}")
        return tests[0]

    def _recorded(self, program: str, flags: str) -> tuple[Any, list[Any]]:
        """Its result, and the calls that it made to lowtri."""
        with tempfile.TemporaryDirectory(prefix="lowtri-") as folder:
            file = Path(folder, "calls.json")
            test = self._bench(program, f"{flags} --no-warmup", LOWTRI_RECORD=str(file))
            return test, json.loads(file.read_bytes())["calls"] if file.exists() else []

    def _timed(self, program: str, flags: str) -> Timed:
        test = self._bench(program, flags)
        return Timed([], 0, test["avg_ns"] / 1e9, test["n_gen"] or 1)

    def _attention_share(self, flags: str) -> float:
        test, calls = self._recorded(self.ours, flags)
        timed = (each for each in calls if each["queries"] == 1 or not test["n_gen"])
        return float(sum(each["nanoseconds"] for each in timed) / test["avg_ns"])

    def works(self, length: int) -> Iterator[Work]:
        # To warm up, llama-bench would read the whole prompt twice.
        prompt = f"-p {length} -n 0" + " --no-warmup" * (length > 512)
        rows = {"prompt of": prompt, "token after": f"-p 0 -n {_TOKENS} -d {length}"}
        for label, flags in rows.items():
            stock, ours = (Side(partial(self._timed, x, flags)) for x in (self.stock, self.ours))
            yield Work(f"{label} {length}", stock, ours, 0, partial(self._attention_share, flags))
