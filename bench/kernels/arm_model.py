"""Models how busy NEON's prefill loops keep the multiply pipes, with llvm-mca. Nothing is run."""

import argparse
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

ITERATIONS = 200
FUNCTIONS = {"QK": "panel_scores", "PV": "panel_values"}
# The core, the instruction, and how many of those it can start in a cycle.
MODELS = [("neoverse-n1", "fmla", 2), ("neoverse-v2", "fmla", 4), ("neoverse-v2", "bfdot", 4)]


def output_of(*command: str, text_in: str = "") -> str:
    return subprocess.run(command, input=text_in, capture_output=True, text=True, check=True).stdout


def inner_loops(disassembly: str, function: str) -> Iterator[list[str]]:
    """Each run of instructions from a backward branch's target that holds no other branch."""
    body = re.split(rf"<{function}[.\w]*>:\n", disassembly)[1].split("\n\n")[0]
    lines = [(int(a, 16), text) for a, text in re.findall(r"^ *(\w+):\t(.*)$", body, re.MULTILINE)]
    for address, text in lines:
        if branch := re.match(r"(b\.\w+)\t(\w+)", text):
            loop = [line for at, line in lines if int(branch[2], 16) <= at < address]
            if loop and not any(re.match(r"(b|bl|b\.\w+|[ct]bn?z)\t", line) for line in loop):
                yield ["loop:", *loop, f"{branch[1]} loop"]


def count(loop: list[str], instruction: str) -> int:
    return sum(line.startswith(instruction) for line in loop)


def cycles_per_pass(loop: list[str], core: str) -> float:
    report = output_of(
        "llvm-mca-19",
        "-mtriple=aarch64",
        f"-mcpu={core}",
        f"-iterations={ITERATIONS}",
        text_in="\n".join(loop),
    )
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", type=Path, help="the neonbf16 kernels, as an object or archive")
    disassembly = output_of(
        "aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", str(parser.parse_args().kernels)
    )
    print("| Core | Instruction | Loop | Pipes busy, modelled |\n|---|---|---|---|")
    for core, instruction, pipes in MODELS:
        for name, function in FUNCTIONS.items():
            # The full register tiles are those with the most products; the slowest of them counts.
            loops = list(inner_loops(disassembly, function))
            most = max(count(loop, instruction) for loop in loops)
            cycles = max(
                cycles_per_pass(loop, core) for loop in loops if count(loop, instruction) == most
            )
            share = most / pipes / cycles
            print(f"| {core} | {instruction} | {name} | {share:.0%} |")


if __name__ == "__main__":
    main()
