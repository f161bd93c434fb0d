"""Checks the manual's links, and runs its examples.

The guide's pages come first and in order, as a newcomer follows them: in a copy of the checkout and
a new environment, which sees the hosts that this interpreter has. Words after a language say more:

    brief=FLAGS  under --brief, these follow its last command, and others that hold the first two
                 words of that one. Its output may then have other numbers
    checkout     runs in the checkout itself, to use the build that is there
    system       installs: sudo only adds missing packages, and other files go to a scratch folder
    apart        from here to the end of the page, pip installs in a scratch folder
    tested       is left to another step of CI
    file=NAME    is saved for the page's later commands, which are left to run it if it is Python
    c++          is C that must work as C++ too
    output       has lines that the block before must print; N is any number, and ... any text
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGES = [*ROOT.glob("*.md"), *sorted(ROOT.glob("docs/**/*.md"))]
FENCE = re.compile(r"^```(\S+)(.*?)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FLAGS = "$(python -m lowtri.config --cflags --libs)"
COMPILE = f"-Wall -Wextra -Werror -fopenmp example {FLAGS} -lm; ./a.out"
COMMANDS = {
    "sh": "source ./example",
    "python": "python example",
    "c": f"gcc -std=c11 -x c {COMPILE}",
    "c++": f"g++ -std=c++11 -x c++ {COMPILE}",
}
NOT_CODE = ("text", "json")
SPARING_THE_SYSTEM = """
export HOME=$SCRATCH DESTDIR=$SCRATCH
sudo() (
    unset -f sudo
    source "$CHECKOUT/scripts/common.sh"
    [[ ${*:1:2} != "apt install" ]] || need_packages "${@:3}"
)
"""


@dataclass
class Block:
    place: str
    language: str
    words: list[str]
    text: str

    def value_of(self, name: str) -> str:
        values = (word.partition("=")[2] for word in self.words if word.startswith(f"{name}="))
        return next(values, "")

    def shortened(self) -> str:
        if not (flags := self.value_of("brief")):
            return self.text
        commands = re.sub(r" +#.*|\\\n", "", self.text).splitlines()
        start = " ".join(commands[-1].split()[:2])
        return "".join(f"{each} {flags * (start in each)}\n" for each in commands)


def blocks_of(page: Path) -> Iterator[Block]:
    text = page.read_text(encoding="utf-8")
    for fence in FENCE.finditer(text):
        line = text.count("\n", 0, fence.start()) + 1
        yield Block(f"{page.relative_to(ROOT)}:{line}", fence[1], shlex.split(fence[2]), fence[3])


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


def packages_of(prefix: Path) -> Path:
    folder = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


class Reader:
    def __init__(self, scratch: Path, is_brief: bool) -> None:
        self.scratch, self.is_brief, self.folder = scratch, is_brief, scratch / "lowtri"
        self.folder.mkdir()
        copy = (
            'git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$0"'
        )
        subprocess.check_call(["bash", "-c", copy, self.folder], cwd=ROOT)
        own = scratch / "environment"
        subprocess.check_call([sys.executable, "-m", "venv", own])
        (packages_of(own) / "hosts.pth").write_text(sysconfig.get_path("purelib"))
        programs = str(own / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]
        self.variables = os.environ | {"PATH": os.pathsep.join(programs), "PYTHONPATH": ""}
        self.places = {"SCRATCH": str(scratch), "CHECKOUT": str(ROOT)}
        self.variables |= self.places
        # conda-forge's PyTorch needs its own, newer one, even if another host is imported first.
        if (library := Path(sys.base_prefix, "lib/libstdc++.so.6")).exists():
            self.variables["LD_PRELOAD"] = str(library)

    def _set_apart(self) -> dict[str, str]:
        prefix = Path(tempfile.mkdtemp(dir=self.scratch))
        # optimum imports diffusers if it can, and the one here would not suit the older packages.
        hiding = "import sys\nsys.modules['diffusers'] = None\n"
        (packages_of(prefix) / "sitecustomize.py").write_text(hiding)
        return {"PIP_PREFIX": str(prefix), "PYTHONPATH": str(packages_of(prefix))}

    def _run(self, block: Block, variables: dict[str, str]) -> str:
        """Its output. A block that fails raises CalledProcessError."""
        text = block.shortened() if self.is_brief else block.text
        (self.folder / "example").write_text(text, encoding="utf-8")
        if name := block.value_of("file"):
            (self.folder / name).write_text(text, encoding="utf-8")
            if block.language == "python":
                return ""
        languages = [block.language, *(word for word in block.words if word in COMMANDS)]
        script = "\n".join(COMMANDS[each] for each in languages)
        if "checkout" in block.words:
            # The guide's llama.cpp spares the benchmarks a build of their own.
            stock = {"LOWTRI_LLAMA_BUILD": str(self.folder / "build/stock")}
            script = f'cd "$CHECKOUT"\n{text}'
            variables = os.environ | self.places | stock
        return subprocess.check_output(
            ["bash", "-ec", SPARING_THE_SYSTEM * ("system" in block.words) + script],
            cwd=self.folder,
            env=variables,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600 if self.is_brief else 3600,
        )

    def failures_of(self, page: Path) -> Iterator[str]:
        variables = self.variables | {"LOWTRI_PROFILE": str(self.scratch / f"{page.stem}.json")}
        printed, was_shortened = None, False
        for block in blocks_of(page):
            if "output" in block.words and printed is not None:
                expected = re.sub(r"\b\d+\b", "N", block.text) if was_shortened else block.text
                if missing := missing_lines(expected, printed):
                    yield f"{block.place}: {missing} is not in:\n{printed}"
            elif block.language not in NOT_CODE:
                printed, was_shortened = None, self.is_brief and bool(block.value_of("brief"))
                if "apart" in block.words:
                    variables |= self._set_apart()
                try:
                    if "tested" not in block.words:
                        started = time.monotonic()
                        printed = self._run(block, variables)
                        print(
                            f"{block.place} ran in {time.monotonic() - started:.0f} s", flush=True
                        )
                        if block.value_of("brief"):
                            print(printed[-2000:], flush=True)  # its figures
                except subprocess.CalledProcessError as error:
                    yield f"{block.place} failed:\n{error.output}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--brief", action="store_true", help="every page, in brief; else the guide")
    is_brief = parser.parse_args().brief
    names = re.findall(r"^\d+\. .*\((.*)\)$", prose_of(ROOT / "docs/README.md"), re.MULTILINE)
    pages = dict.fromkeys([*(ROOT / "docs" / name for name in names), *PAGES * is_brief])
    with tempfile.TemporaryDirectory() as scratch:
        reader = Reader(Path(scratch), is_brief)
        failures = [*broken_links(), *(each for page in pages for each in reader.failures_of(page))]
    if failures:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
