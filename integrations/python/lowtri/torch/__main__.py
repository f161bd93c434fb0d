"""Runs a Python script, unedited, with PyTorch's attention computed by lowtri."""

import argparse
import runpy
import sys
from pathlib import Path

from lowtri.torch import activate, stats


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lowtri.torch", description=__doc__)
    parser.add_argument("--stats", action="store_true", help="at the end, say what was served")
    parser.add_argument("-m", dest="is_module", action="store_true", help="the script is a module")
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="SCRIPT [ARGUMENT...]")
    options = parser.parse_args()
    if not options.command:
        parser.error("name a script to run")
    script = options.command[0]
    if not options.is_module and not Path(script).exists():
        parser.error(f"there is no file {script}")

    sys.argv = options.command
    activate()
    try:
        if options.is_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            # As Python would have it: the script's folder, in the place of the current one.
            sys.path[: 0 if getattr(sys.flags, "safe_path", False) else 1] = [
                str(Path(script).resolve().parent)
            ]
            runpy.run_path(script, run_name="__main__")
    finally:
        if options.stats:
            print(f"lowtri: {stats()}", file=sys.stderr)


if __name__ == "__main__":
    main()
