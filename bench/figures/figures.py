"""Runs the benchmarks, and writes docs/reference/figures.md and the chart docs/gains.svg.

A CPU that figures.md does not name gets a page and a chart of its own beside it.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import chart
import page
from page import Result
from parts import PARTS

import lowtri
from lowtri.compare._table import machine

ROOT = Path(__file__).resolve().parents[2]


def _setting() -> str:
    head = ["git", "rev-parse", "--short", "HEAD"]
    commit = subprocess.check_output(head, cwd=ROOT, text=True).strip()
    compiler = [*shlex.split(os.getenv("CC", "cc")), "--version"]
    built = f"built from {commit} with {subprocess.getoutput(shlex.join(compiler)).splitlines()[0]}"
    return f"{machine()}, {lowtri.info()['threads']} threads, {built}"


def _measure(name: str, file: Path) -> bool:
    """Keeps the part's output if it succeeds."""
    command, start = PARTS[name].command, time.monotonic()
    print(f"== {name}: ./run {command}", flush=True)
    done = subprocess.run([ROOT / "run", *command.split()], stdout=subprocess.PIPE, text=True)
    print(f"{done.stdout}\n== {name} took {time.monotonic() - start:.0f} s", flush=True)
    if done.returncode == 0:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(Result(command, _setting(), done.stdout)._asdict()))
    return done.returncode == 0


def _write(cpu: str, slug: str, files: dict[str, Path], top: Path) -> None:
    path, picture = top / "docs/reference/figures.md", top / "docs/gains.svg"
    if path.exists() and not path.read_text(encoding="utf-8").startswith(f"{page.title(cpu)}\n"):
        path, picture = path.with_stem(f"figures-{slug}"), path.with_name(f"gains-{slug}.svg")
    kept = {name: Result(**json.loads(x.read_bytes())) for name, x in files.items() if x.exists()}
    shown = page.measured_parts(path.read_text(encoding="utf-8")) if path.exists() else set()
    if lost := sorted(shown - set(kept)):
        print(f"{path} stays, since this checkout has not measured its parts {' '.join(lost)}")
        path, picture = (top / "build/figures" / slug / each.name for each in (path, picture))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(page.page(cpu, os.path.relpath(picture, path.parent), kept), encoding="utf-8")
    chart.draw(cpu, kept, picture)
    print(f"Wrote {path} and {picture}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run figures", description=__doc__)
    parser.add_argument("--cpu", required=True, help='its name, such as "AMD EPYC (Zen 5)"')
    parser.add_argument(
        "--only",
        nargs="*",
        choices=PARTS,
        default=list(PARTS),
        metavar="PART",
        help=f"measure only these, or none, and keep the others' results: {', '.join(PARTS)}",
    )
    parser.add_argument("--into", type=Path, default=ROOT, help="a folder for docs/ and build/")
    options = parser.parse_args()
    cpu = " ".join(options.cpu.split())
    if not (slug := "-".join(re.findall(r"\w+", cpu.lower()))):
        parser.error(f"--cpu is {options.cpu!r}, which names nothing")

    files = {name: options.into / "build/figures" / slug / f"{name}.json" for name in PARTS}
    left = list(options.only)
    with suppress(KeyboardInterrupt):
        for name in options.only:
            if _measure(name, files[name]):
                left.remove(name)
    _write(cpu, slug, files, options.into)
    if left:
        into = [f"--into={options.into}"] * (options.into != ROOT)
        again = shlex.join(["./run", "figures", "--cpu", cpu, *into, "--only", *left])
        sys.exit(f"figures: some parts did not finish. To go on: {again}")


if __name__ == "__main__":
    main()
