"""LoRA on SmolLM2-135M-Instruct, with sdpa and with lowtri.

Each side has a process of its own, so that its peak memory is its own. They take steps in turns.
"""

import functools
import multiprocessing
import resource
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle
from typing import NamedTuple

import torch
import transformers
import workloads

import lowtri.torch
from lowtri.compare._table import Table
from lowtri.compare._timing import interleave, paired_ratio, wait_until_asleep

RANK = 8
MOST_DIFFERENCE = 1e-3


class Step(NamedTuple):
    loss: float
    seconds: float
    peak_mib: float
    served: int
    handed_back: int


class Adapted(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    def __init__(self, frozen: torch.nn.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.down = torch.nn.Linear(frozen.in_features, RANK, bias=False)
        self.up = torch.nn.Linear(RANK, frozen.out_features, bias=False)
        torch.nn.init.zeros_(self.up.weight)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        result: torch.Tensor = self.frozen(x) + self.up(self.down(x))
        return result


@functools.cache
def _steps(implementation: str, tokens: int) -> Iterator[Step]:
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        workloads.SMOLLM, dtype=torch.float32, attn_implementation=implementation
    )
    model.requires_grad_(False).train()
    for layer in model.model.layers:
        for name in ("q_proj", "k_proj", "v_proj", "o_proj"):
            setattr(layer.self_attn, name, Adapted(getattr(layer.self_attn, name)))
    optimiser = torch.optim.AdamW([x for x in model.parameters() if x.requires_grad], lr=2e-4)
    batches = workloads.prose(workloads.SMOLLM, 4 * tokens).unfold(0, tokens, tokens)
    for ids in cycle(batches[:, None]):
        started = time.perf_counter()
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        seconds, counts = time.perf_counter() - started, lowtri.torch.stats()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        handed_back = sum(counts["handed_back"].values())
        wait_until_asleep()
        yield Step(loss.item(), seconds, peak, counts["served"], handed_back)


def _next_step(implementation: str, tokens: int) -> Step:
    return next(_steps(implementation, tokens))


def compare(steps: int, tokens: int) -> None:
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as first, ProcessPoolExecutor(1, spawn) as second:
        samplers = {
            "sdpa": lambda: first.submit(_next_step, "sdpa", tokens).result(),
            "lowtri": lambda: second.submit(_next_step, "lowtri", tokens).result(),
        }
        taken = interleave(samplers, 0, steps)

    theirs, ours = taken.values()
    difference = max(abs(a.loss - b.loss) for a, b in zip(theirs, ours, strict=True))
    if not difference <= MOST_DIFFERENCE or ours[-1].handed_back or not ours[-1].served:
        raise SystemExit(f"the losses differ by {difference:.2g}, after {ours[-1]}")
    columns = "Side", "First and last loss", "Seconds a step", "Peak MiB", "Calls served"
    table = Table(f"{steps} LoRA steps of rank {RANK} at {tokens} tokens", *columns)
    for name, own in taken.items():
        seconds = statistics.median(step.seconds for step in own)
        losses = f"{own[0].loss:.4f}, {own[-1].loss:.4f}"
        table.row(name, losses, f"{seconds:.2f}", f"{own[-1].peak_mib:.0f}", own[-1].served)
    ratio = paired_ratio([step.seconds for step in theirs], [step.seconds for step in ours])
    memory = theirs[-1].peak_mib / ours[-1].peak_mib
    table.row("sdpa over lowtri", f"within {difference:.0e}", ratio, f"{memory:.2f}x", "")
