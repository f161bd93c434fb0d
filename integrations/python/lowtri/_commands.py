"""The wheel's commands. The programs lie inside the package, where their libraries are."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _become(name: str) -> NoReturn:
    program = Path(__file__).resolve().parent / "bin" / name
    if not program.is_file():
        sys.exit(f"{name}: this lowtri was built without it, for want of g++, CLI11 or Chart.js")
    # Python ignores this signal, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(program, [name, *sys.argv[1:]])


def report() -> NoReturn:
    _become("lowtri-report")


def tune() -> NoReturn:
    _become("lowtri-tune")
