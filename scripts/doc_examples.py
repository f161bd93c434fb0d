"""Compiles and runs the fenced C and Python examples of the manual.

C examples find lowtri through pkg-config. Python examples run in this interpreter.
"""

import re
import shlex
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FENCE = re.compile(r"^ *```(c|python)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
C_FLAGS = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-fopenmp"]


def commands(language: str) -> list[list[str]]:
    if language == "python":
        return [[sys.executable, "example.python"]]
    flags = subprocess.check_output(["pkg-config", "--cflags", "--libs", "lowtri"], text=True)
    return [["gcc", *C_FLAGS, "example.c", *shlex.split(flags), "-lm"], ["./a.out"]]


def works(language: str, code: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, f"example.{language}").write_text(textwrap.dedent(code), encoding="utf-8")
        return all(
            subprocess.run(command, cwd=folder, timeout=600).returncode == 0
            for command in commands(language)
        )


def main() -> None:
    outcomes = {}
    for page in [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text(encoding="utf-8")
        for fence in FENCE.finditer(text):
            line = text.count("\n", 0, fence.start()) + 1
            place = f"{page.relative_to(ROOT)}:{line}"
            print(place, flush=True)
            outcomes[place] = works(fence[1], fence[2])
    failed = [place for place, worked in outcomes.items() if not worked]
    if failed or not outcomes:
        sys.exit(f"examples that failed: {', '.join(failed) or 'none was found'}")
    print(f"{len(outcomes)} examples ran")


if __name__ == "__main__":
    main()
