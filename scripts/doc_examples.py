"""Checks the manual's links, and runs its examples.

C examples find lowtri through pkg-config, and `python` is this interpreter, unless --guide installs
lowtri afresh. A page's blocks run in order, in one folder. Words after the language say more:

    heavy      needs a long build, download or measurement: only --guide runs it
    norun      is not run here
    file=NAME  is saved for the page's later commands, which are left to run it if it is Python
    c++        is C that must work as C++ too
    output     has lines that the block before must print; N is any number, and ... any text
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = Path(sys.executable).parent
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\S+)(.*?)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMPILE = "-Wall -Wextra -Werror -fopenmp example $($ASK_FOR_FLAGS) -lm; ./a.out"
COMMANDS = {
    "sh": "source ./example",
    "python": "python example",
    "c": f"gcc -std=c11 -x c {COMPILE}",
    "c++": f"g++ -std=c++11 -x c++ {COMPILE}",
}
NOT_CODE = ("text", "json")


@dataclass
class Block:
    place: str
    language: str
    words: list[str]
    text: str


def blocks_of(page: Path) -> Iterator[Block]:
    text = page.read_text(encoding="utf-8")
    for fence in FENCE.finditer(text):
        line = text.count("\n", 0, fence.start()) + 1
        yield Block(f"{page.relative_to(ROOT)}:{line}", fence[1], fence[2].split(), fence[3])


def prose_of(page: Path) -> str:
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page: Path) -> set[str]:
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def broken_links() -> Iterator[str]:
    for page in PAGES:
        for link in re.findall(r"\]\((?!\w+:)(.*?)\)", prose_of(page)):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                yield f"{page.relative_to(ROOT)}: nothing is at {link}"
    # Comments and messages name pages too.
    search = ["git", "grep", "--only-matching", "-E", r"docs/[a-z/-]+\.md", "--", ":!*.md"]
    for mention in subprocess.check_output(search, cwd=ROOT, text=True).splitlines():
        if not (ROOT / mention.partition(":")[2]).exists():
            yield f"{mention} does not exist"


def missing_lines(expected: str, printed: str) -> list[str]:
    lines = [" ".join(line.split()) for line in printed.splitlines()]

    def is_printed(line: str) -> bool:
        pattern = re.escape(" ".join(line.split())).replace(re.escape("..."), ".*")
        pattern = re.sub(r"\bN(?=x?\b)", "[0-9][0-9.e+-]*", pattern)
        return any(re.fullmatch(pattern, each) for each in lines)

    return [line for line in expected.splitlines() if not is_printed(line)]


def run(block: Block, folder: Path) -> str:
    """Its output. A block that fails raises CalledProcessError."""
    names = [word.removeprefix("file=") for word in block.words if word.startswith("file=")]
    for name in ("example", *names):
        (folder / name).write_text(block.text, encoding="utf-8")
    if names and block.language == "python":
        return ""
    print(block.place, flush=True)
    languages = [block.language, *(word for word in block.words if word in COMMANDS)]
    return subprocess.check_output(
        ["bash", "-ec", "\n".join(COMMANDS[each] for each in languages)],
        cwd=folder,
        env=os.environ | {"LOWTRI_PROFILE": str(folder / "profile.json")},
        stderr=subprocess.STDOUT,
        text=True,
        timeout=3600 if "heavy" in block.words else 600,
    )


def failures_of(page: Path, folder: Path, skipped: set[str]) -> Iterator[str]:
    printed = None
    for block in blocks_of(page):
        if "output" in block.words and printed is not None:
            if missing := missing_lines(block.text, printed):
                yield f"{block.place}: {missing} is not in:\n{printed}"
        elif block.language not in NOT_CODE:
            printed = None
            try:
                if skipped.isdisjoint(block.words):
                    printed = run(block, folder)
            except subprocess.CalledProcessError as error:
                yield f"{block.place} failed:\n{error.output}"


def set_up(ask_for_flags: str, *program_folders: Path) -> None:
    os.environ["ASK_FOR_FLAGS"] = ask_for_flags
    os.environ["PATH"] = os.pathsep.join([*map(str, program_folders), os.environ["PATH"]])


def check_quickly(scratch: Path) -> Iterator[str]:
    set_up("pkg-config --cflags --libs lowtri", PROGRAMS)
    yield from broken_links()
    for page in PAGES:
        yield from failures_of(page, Path(tempfile.mkdtemp(dir=scratch)), {"heavy", "norun"})


def follow_guide(scratch: Path) -> Iterator[str]:
    """As a newcomer does, but with any host that this interpreter already has."""
    clone, environment = scratch / "lowtri", scratch / "environment"
    subprocess.check_call(["git", "clone", "--quiet", ROOT, clone])
    os.environ.pop("PYTHONPATH", None)
    subprocess.check_call([sys.executable, "-m", "venv", "--system-site-packages", environment])
    set_up("python -m lowtri.config --cflags --libs", environment / "bin", PROGRAMS)
    for name in re.findall(r"^\d+\. .*\((.*)\)$", prose_of(ROOT / "docs/README.md"), re.MULTILINE):
        yield from failures_of(ROOT / "docs" / name, clone, {"norun"})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--guide", action="store_true", help="follow the guide in a fresh clone")
    check = follow_guide if parser.parse_args().guide else check_quickly
    with tempfile.TemporaryDirectory() as scratch:
        if failures := list(check(Path(scratch))):
            sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
