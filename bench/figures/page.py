"""The page of figures, from the Markdown that the benchmarks print."""

import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

from parts import PARTS

NO_GAIN = "no gain shown"
NOT_MEASURED = "Not measured."
RATIO = re.compile(r"([\d.]+)x \[([\d.]+), ([\d.]+)\]( \d+%)?")  # the last, if under 99%
INTRODUCTION = f"""\
A ratio is the other side's time over lowtri's, or a baseline's over a variant's, so above 1 is
faster. Its 99% interval follows in brackets. Where that holds 1, the table says *{NO_GAIN}*.
Outputs are checked before they are timed, except in llama.cpp, whose benchmarks have none.

In the tables of whole models, *Ceiling* is the speedup if attention were free, *Attention* is its
share of the time without lowtri and with it, and *Difference* is between the two sides' outputs,
in relative L2. [The benchmarks](peers.md) has the method, and the rows that this page leaves out.
Figures depend on the CPU, so run the commands on yours."""


class Result(NamedTuple):
    command: str
    setting: str  # the build and the machine
    output: str


class Ratio(NamedTuple):
    """As it is printed: a gain that rounds away is not claimed."""

    median: float
    low: float
    high: float
    has_enough_rounds: bool

    @classmethod
    def of(cls, match: re.Match[str]) -> "Ratio":
        median, low, high = (round(float(each), 2) for each in match.groups()[:3])
        return cls(median, low, high, not match[4])

    def differs_from_one(self) -> bool:
        return self.has_enough_rounds and not self.low <= 1 <= self.high

    def __str__(self) -> str:
        interval = f"{self.low:.2f} to {self.high:.2f}" if self.has_enough_rounds else "few rounds"
        return f"{f'{self.median:.2f}x' if self.differs_from_one() else NO_GAIN} ({interval})"


def title(cpu: str) -> str:
    return "# Figures: " + re.sub(r"[\\`*_\[\]<>&#~$]", r"\\\g<0>", cpu)


def _tables(output: str) -> str:
    """Tables, their titles and their notes. An output that has no table stays as it is."""
    if "\n|" not in output:
        return f"```text\n{output.strip()}\n```"
    blocks = (block.strip() for block in output.split("\n\n"))
    kept = "\n\n".join(block for block in blocks if block.startswith(("## ", "|", "- ")))
    kept = re.sub("^## (.*)", r"\1:", re.sub(" +", " ", kept), flags=re.MULTILINE)
    return RATIO.sub(lambda match: str(Ratio.of(match)), kept)


def measured_parts(text: str) -> set[str]:
    sections = dict(section.split("\n", 1) for section in text.split("\n## ")[1:])
    titles = {title for title, section in sections.items() if NOT_MEASURED not in section}
    return {name for name, part in PARTS.items() if part.title in titles}


def _command(command: str, brief: str) -> str:
    """With the words that scripts/doc_examples.py runs it by."""
    shortening = f' brief="{brief}"' if brief else ""
    return f"```sh checkout{shortening}\n{command}\n```"


def page(cpu: str, chart: str, results: Mapping[str, Result]) -> str:
    command = shlex.join(["./run", "figures", "--cpu", cpu])
    blocks = [title(cpu), "This command measures every figure here, and writes this page:"]
    blocks.append(_command(command, "--only arm --into $SCRATCH"))
    for setting in dict.fromkeys(result.setting for result in results.values()):
        titles = [PARTS[name].title for name in results if results[name].setting == setting]
        blocks.append(setting + ("." if len(titles) == len(results) else f": {'; '.join(titles)}."))
    blocks += [f"![What whole programs gain]({chart})", INTRODUCTION]
    for name, part in PARTS.items():
        result = results.get(name)
        blocks += [f"## {part.title}", part.about]
        blocks.append(_command(f"./run {(result or part).command}", part.brief))
        blocks.append(_tables(result.output) if result else NOT_MEASURED)
    return "\n\n".join(blocks) + "\n"
