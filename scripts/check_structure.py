"""check_structure.py BUILD: holds the sources to the layers of docs/reference/architecture.md.

Includes only point down and form no cycle, the library reaches the operating system through
dispatch/os/ alone, and every header that BUILD uses compiles by itself.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KERNEL_LAYERS = [
    "contract",
    "base",
    "simd",
    "formats",
    "masks",
    "softmax",
    "prefill",
    "stream",
    "backward",
    "",
]
MEASURE_LAYERS = ["shapes", "check", "timing", "config", "command", ""]
DISPATCH_LAYERS = ["error", "os", "machine", "profile", "record", "validate", "plan", "api"]
LAYERS = [
    *(f"kernels/{name}" for name in KERNEL_LAYERS),
    *(f"dispatch/{name}" for name in DISPATCH_LAYERS),
    *(f"measure/{name}" for name in MEASURE_LAYERS),
    "tune/",
    "bench/",
]
SEE_KERNELS = ("kernels/", "bench/kernels/")  # the rest see only their contract
PORTABLE_HEADER = re.compile(
    r"(std\w+|errno|fenv|float|inttypes|limits|math|string|immintrin|arm_neon|sleef|hwloc|json)\.h"
)


def layer_of(path: str) -> int | None:
    return next((index for index, layer in enumerate(LAYERS) if path.startswith(layer)), None)


def include_faults() -> Iterator[str]:
    graph = {}
    folders = {layer.split("/")[0] for layer in LAYERS}
    files = (file for folder in folders for file in (ROOT / folder).rglob("*"))
    for file in sorted(file for file in files if file.suffix in (".c", ".cpp", ".h")):
        path = str(file.relative_to(ROOT))
        if (layer := layer_of(path)) is None:
            continue
        text = file.read_text(encoding="utf-8")
        graph[path] = re.findall(r'^#include "(.+)"', text, re.MULTILINE)
        for included in graph[path]:
            private = included.startswith("kernels/") and "/contract/" not in included
            if (layer_of(included) or 0) > layer or (private and not path.startswith(SEE_KERNELS)):
                yield f"{path} may not include {included}"
        if re.match(r"kernels/|dispatch/(?!os/)", path):
            for included in re.findall(r"^#include <(.+)>", text, re.MULTILINE):
                if not PORTABLE_HEADER.fullmatch(included):
                    yield f"{path} includes <{included}>, which belongs in dispatch/os/"
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as cycle:
        yield f"includes form a cycle: {cycle.args[1]}"


def is_ours(header: Path) -> bool:
    fetched_or_built = (ROOT / ".venv", ROOT / "build")
    return header.is_relative_to(ROOT) and not any(map(header.is_relative_to, fetched_or_built))


def header_commands(build: Path) -> dict[Path, list[str]]:
    """For each of our headers, the compiler and flags of one file that includes it."""
    units = json.loads((build / "compile_commands.json").read_text(encoding="utf-8"))
    commands = {unit["output"]: shlex.split(unit["command"]) for unit in units}
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    found: dict[Path, list[str]] = {}
    for output, *lines in (block.split() for block in listing.split("\n\n") if block.strip()):
        command = commands.get(output.rstrip(":"))
        for header in (Path(os.path.normpath(build / line)) for line in lines if line[-2:] == ".h"):
            if command and is_ours(header):
                is_c = command[-1].endswith(".c")
                if header not in found or is_c:
                    language = "c" if is_c else "c++"
                    found[header] = [*command[: command.index("-MD")], "-x", language]
    return found


def compile_faults(build: Path) -> list[str]:
    def errors(header: Path, command: list[str]) -> str:
        source = f'#include "{header}"\n'
        done = subprocess.run(
            [*command, "-fsyntax-only", "-"],
            input=source,
            cwd=build,
            capture_output=True,
            text=True,
        )
        return f"{header} does not compile alone:\n{done.stderr}" if done.returncode else ""

    commands = header_commands(build)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        faults = [fault for fault in pool.map(errors, commands, commands.values()) if fault]
    print(f"{len(commands)} headers compiled")
    return faults if commands else [f"{build} has not been built"]


def main() -> None:
    faults = [*include_faults(), *compile_faults(Path(sys.argv[1]).resolve())]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
