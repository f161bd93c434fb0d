"""LoRA on SmolLM2-135M-Instruct, with sdpa and with lowtri.

Each side has a process of its own, so that its peak memory is its own. They take steps in turns.
"""

import multiprocessing
import resource
import statistics
import time
from multiprocessing.connection import Connection
from typing import NamedTuple

import output
import torch
import transformers
import workloads

import lowtri.torch
from lowtri.compare._contest import median_ratio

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


def _train(implementation: str, tokens: int, parent: Connection) -> None:
    """Takes a step for each message."""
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
    parent.send(None)
    while (index := parent.recv()) is not None:
        ids = batches[index % len(batches)][None]
        started = time.perf_counter()
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        seconds, counts = time.perf_counter() - started, lowtri.torch.stats()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        handed_back = sum(counts["handed_back"].values())
        time.sleep(0.2)  # until its threads stop spinning
        parent.send(Step(loss.item(), seconds, peak, counts["served"], handed_back))


def compare(steps: int, tokens: int) -> None:
    processes = multiprocessing.get_context("spawn")
    pipes = {}
    for name in ("sdpa", "lowtri"):
        pipes[name], child = processes.Pipe()
        processes.Process(target=_train, args=(name, tokens, child), daemon=True).start()
        child.close()
        pipes[name].recv()

    taken: dict[str, list[Step]] = {name: [] for name in pipes}
    for index in range(steps):
        for name in sorted(pipes, reverse=bool(index % 2)):
            pipes[name].send(index)
            taken[name].append(pipes[name].recv())
    for pipe in pipes.values():
        pipe.send(None)

    theirs, ours = taken.values()
    difference = max(abs(a.loss - b.loss) for a, b in zip(theirs, ours, strict=True))
    if not difference <= MOST_DIFFERENCE or ours[-1].handed_back or not ours[-1].served:
        raise SystemExit(f"the losses differ by {difference:.2g}, after {ours[-1]}")
    columns = "Side", "First and last loss", "Seconds a step", "Peak MiB", "Calls served"
    output.heading(f"{steps} LoRA steps of rank {RANK} at {tokens} tokens", *columns)
    for name, own in taken.items():
        seconds = statistics.median(step.seconds for step in own)
        losses = f"{own[0].loss:.4f}, {own[-1].loss:.4f}"
        output.row(name, losses, f"{seconds:.2f}", f"{own[-1].peak_mib:.0f}", own[-1].served)
    ratio = median_ratio([a.seconds / b.seconds for a, b in zip(theirs, ours, strict=True)])
    memory = theirs[-1].peak_mib / ours[-1].peak_mib
    output.row("sdpa over lowtri", f"within {difference:.0e}", ratio, f"{memory:.2f}x", "")
