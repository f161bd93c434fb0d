"""`python -m lowtri.config` says how to build a C program on this package's library."""

import argparse
import shlex
from pathlib import Path


def _flags(*flags: str) -> str:
    """Quoted only where a shell must read them again, since $(...) keeps quotes as they are."""
    return " ".join(shlex.quote(flag) if " " in flag else flag for flag in flags)


def main() -> None:
    prefix = Path(__file__).resolve().parent
    libraries = prefix / "lib"
    parser = argparse.ArgumentParser(prog="python -m lowtri.config", description=__doc__)
    for flag, answer, meaning in (
        ("--cflags", _flags(f"-I{prefix / 'include'}"), "the compiler's flags"),
        (
            "--libs",
            _flags(f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-llowtri"),
            "the linker's flags",
        ),
        ("--cmake-dir", str(libraries / "cmake/lowtri"), "the folder to give CMake as lowtri_DIR"),
    ):
        parser.add_argument(flag, action="append_const", dest="answers", const=answer, help=meaning)
    answers = parser.parse_args().answers
    if not answers:
        parser.error("name what to print: --cflags, --libs or --cmake-dir")
    print(*answers)


if __name__ == "__main__":
    main()
