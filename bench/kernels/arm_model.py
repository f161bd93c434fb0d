"""Models how busy NEON's inner loops keep the multiply pipes, with llvm-mca. Nothing is run."""

import argparse
import re
import statistics
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ITERATIONS = 200
PIPES = {"neoverse-n1": 2, "neoverse-v2": 4}  # how many multiplies each can start in a cycle
PRODUCTS = {"fmla": 4, "bfdot": 8, "bfmmla": 16, "sdot": 16, "smmla": 32}
BRANCH = re.compile(r"(?:b|bl|b\.\w+|[ct]bn?z)\t(?:.*, )?(\w+) <|ret|bl?r\t")


class Loop(NamedTuple):
    name: str
    tier: str
    function: str
    instruction: str


LOOPS = [
    Loop("Prefill QK", "neon", "f32_scores", "fmla"),
    Loop("Prefill PV", "neon", "f32_values", "fmla"),
    Loop("Decode QK, f16", "neon", "score_slice_f16", "fmla"),
    Loop("Decode PV, f16", "neon", "weigh_slice_f16", "fmla"),
    Loop("Decode QK, q8_0", "neon", "score_slice_q8_0", "fmla"),
    Loop("Decode PV, q8_0", "neon", "weigh_slice_q8_0", "fmla"),
    Loop("Prefill QK", "neondot", "int8_scores", "sdot"),
    Loop("Decode QK", "neondot", "int8_row_scores", "sdot"),
    Loop("Decode PV", "neondot", "int8_row_values", "sdot"),
    Loop("Prefill QK", "neonbf16", "bf16_scores", "bfdot"),
    Loop("Prefill PV", "neonbf16", "bf16_values", "bfdot"),
    Loop("Prefill QK", "neoni8mm", "bf16_scores", "bfmmla"),
    Loop("Prefill PV", "neoni8mm", "bf16_values", "bfmmla"),
    Loop("Prefill QK", "neoni8mm", "int8_scores", "smmla"),
]
CORES_TIERS = {"neoverse-n1": {"neon", "neondot"}, "neoverse-v2": {loop.tier for loop in LOOPS}}


def output_of(*command: str, text_in: str = "") -> str:
    return subprocess.run(command, input=text_in, capture_output=True, text=True, check=True).stdout


def blocks_of(archive: Path, function: str) -> Iterator[list[str]]:
    """Each run of instructions that no branch leaves or enters."""
    listing = output_of("aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", str(archive))
    body = re.split(rf"<\w*{function}[.\w]*>:\n", listing)[1].split("\n\n")[0]
    lines = re.findall(r"^ *(\w+):\t(.*)$", body, re.MULTILINE)
    targets = {branch[1] for _, text in lines if (branch := BRANCH.match(text))}
    block: list[str] = []
    for address, text in lines:
        if address in targets or BRANCH.match(text):
            yield block
            block = []
        if not BRANCH.match(text) and not text.startswith("adr"):
            block.append(text)


def count(block: list[str], instruction: str) -> int:
    return sum(line.startswith(instruction) for line in block)


def cycles_per_pass(block: list[str], core: str) -> float:
    options = ["-mtriple=aarch64", f"-mcpu={core}", f"-iterations={ITERATIONS}"]
    report = output_of("llvm-mca-19", *options, text_in="\n".join(block))
    return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / ITERATIONS


def modelled(loop: Loop, core: str, folder: Path) -> str:
    """The full register tiles are the blocks with the most products; the median of them counts."""
    if loop.tier not in CORES_TIERS[core]:
        return "-"
    blocks = list(blocks_of(folder / f"libkernels_{loop.tier}.a", loop.function))
    blocks = [block for block in blocks if count(block, "st") < count(block, loop.instruction)]
    most = max(count(block, loop.instruction) for block in blocks)
    full = [block for block in blocks if count(block, loop.instruction) == most]
    rate = most / statistics.median(cycles_per_pass(block, core) for block in full)
    return f"{rate * PRODUCTS[loop.instruction]:.0f} ({rate / PIPES[core]:.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="of the tiers' archives")
    folder = parser.parse_args().folder
    print("Products in a cycle, and the share of the multiply pipes that are busy:\n")
    print(f"| Loop | Tier | Instruction | {' | '.join(PIPES)} |\n{'|---' * (3 + len(PIPES))}|")
    for loop in LOOPS:
        cells = " | ".join(modelled(loop, core, folder) for core in PIPES)
        print(f"| {loop.name} | {loop.tier} | {loop.instruction} | {cells} |")


if __name__ == "__main__":
    main()
