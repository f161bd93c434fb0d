"""Times PyTorch's scaled_dot_product_attention under activate().

`random` draws calls from one token up, and sets each against stock PyTorch, forward and with its
backward pass. `masks` sets masks of -10000, -1e9 and the lowest float against the same of -inf.
"""

import argparse
import math
import random
import statistics
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa

import lowtri.torch
from lowtri.compare._contest import Side, time_in_turns
from lowtri.compare._table import Table, machine, milliseconds
from lowtri.torch._activation import unregister

SECTIONS = ("random", "masks")
LEAST_OF_STOCK, LEAST_OF_INFINITE = 0.95, 0.9
ROUNDS, SECOND_LOOK_ROUNDS = 9, 41  # a 99% interval needs eight
TURN_SECONDS, SECOND_LOOK_TURN_SECONDS = 0.001, 0.005
MOST_PRODUCTS = 2**26  # of one call's QK, which keeps the run short
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 5e-2}

Work = Callable[[], tuple[torch.Tensor, ...]]


@dataclass
class Call:
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    width: int
    dtype: torch.dtype
    form: str
    by_token: bool

    def __str__(self) -> str:
        sizes = f"{self.batch} x {self.heads}/{self.kv_heads} x {self.queries} x {self.keys}"
        return f"{sizes}, width {self.width}, {str(self.dtype)[6:]}, {self.form}"

    def _rows(self, heads: int, tokens: int) -> torch.Tensor:
        rows = torch.randn(self.batch, heads, tokens, self.width).to(self.dtype)
        if self.form == "three axes":
            return rows.flatten(0, 1)
        return rows.transpose(1, 2).contiguous().transpose(1, 2) if self.by_token else rows

    def _mask(self) -> torch.Tensor | None:
        if self.form == "padding":
            return torch.arange(self.keys) <= torch.randint(self.keys, (self.batch, 1, 1, 1))
        if self.form == "boolean":
            return torch.rand(self.queries, self.keys) < 0.7
        if self.form in ("bias", "learned bias"):
            return torch.randn(1, self.heads, self.queries, self.keys).to(self.dtype)
        return None

    def work(self, with_backward: bool) -> Work:
        q, d_out = (self._rows(self.heads, self.queries) for _ in range(2))
        k, v = (self._rows(self.kv_heads, self.keys) for _ in range(2))
        mask = self._mask()
        dropout = 0.1 if self.form == "dropout" else 0.0
        is_causal, groups = self.form == "causal", self.heads != self.kv_heads

        def attend() -> torch.Tensor:
            return sdpa(q, k, v, mask, dropout, is_causal=is_causal, enable_gqa=groups)

        if not with_backward:
            return lambda: (attend(),)
        learners = (
            [q, k, v, mask] if mask is not None and self.form == "learned bias" else [q, k, v]
        )
        for learner in learners:
            learner.requires_grad_()
        return lambda: torch.autograd.grad(attend(), learners, d_out)


def random_calls(seed: int) -> Iterator[Call]:
    choice = random.Random(seed)

    def up_to(most: int) -> int:
        return int(math.exp(choice.uniform(0, math.log(most + 1))))

    forms = ["plain", "causal"] * 3 + ["padding", "boolean", "bias"]
    forms += ["learned bias", "dropout", "three axes"]
    while True:
        keys, heads = up_to(1024), choice.choice([1, 2, 4, 8, 12, 16, 32])
        call = Call(
            batch=up_to(choice.choice([4, 4, 32, 2048])),
            heads=heads,
            kv_heads=heads // math.gcd(heads, choice.choice([1, 1, 1, 4])),
            queries=choice.choice([keys, keys, 1, up_to(1024)]),
            keys=keys,
            width=choice.choice([16, 32, 40, 64, 64, 64, 80, 128]),
            dtype=choice.choice([torch.float32] * 4 + [torch.bfloat16, torch.float16]),
            form=choice.choice(forms),
            by_token=choice.random() < 0.5,
        )
        # A short sequence costs as much as one of about 16 tokens.
        pairs = max(call.queries, 16) * max(call.keys, 16)
        if call.batch * heads * pairs * call.width <= MOST_PRODUCTS:
            yield call


@contextmanager
def activated() -> Iterator[None]:
    """Leaves no kernel behind, or else the stock side would pay for passing through it."""
    with lowtri.torch.activate():
        yield
    unregister()


def check_agreement(label: str, found: Any, expected: Any) -> None:
    for ours, theirs in zip(found, expected, strict=True):
        error = (ours.double() - theirs).norm() / (theirs.double().norm() + theirs.numel() ** 0.5)
        if not error <= TOLERANCES[theirs.dtype]:
            raise SystemExit(f"{label}: the results differ by {error:.2g}")


def time_call(table: Table, call: Call, with_backward: bool, shows_all: bool) -> float:
    work = call.work(with_backward)
    lowtri.torch.stats(reset=True)
    with activated():
        found = work()
    served = lowtri.torch.stats()["served"]
    if call.form != "dropout":
        check_agreement(str(call), found, work())

    sides = Side(work), Side(work, activated)
    seconds, _, ratio = time_in_turns(*sides, 0, ROUNDS, TURN_SECONDS)
    first_ratio = ratio.median
    if first_ratio < LEAST_OF_STOCK:
        seconds, _, ratio = time_in_turns(*sides, 0, SECOND_LOOK_ROUNDS, SECOND_LOOK_TURN_SECONDS)
    if shows_all or first_ratio < LEAST_OF_STOCK:
        passes = "both" if with_backward else "forward"
        table.row(call, passes, served, milliseconds(seconds), f"{first_ratio:.2f}", ratio)
    return ratio.median


def time_random_calls(count: int, seed: int, shows_all: bool) -> bool:
    title = "Every call" if shows_all else f"A second look at calls under {LEAST_OF_STOCK}x"
    columns = "Passes", "Served", "Stock ms", "First ratio", "Ratio"
    table = Table(title, "Batch x heads x queries x keys", *columns)
    ratios: dict[bool, list[float]] = {False: [], True: []}
    for _, call in zip(range(count), random_calls(seed), strict=False):
        for with_backward, found in ratios.items():
            found.append(time_call(table, call, with_backward, shows_all))

    totals = "Lowest", "Median", "Highest", f"Under {LEAST_OF_STOCK}x"
    table = Table(f"{count} random calls, over stock PyTorch", "Passes", *totals)
    for with_backward, found in ratios.items():
        spread = (f"{pick(found):.2f}x" for pick in (min, statistics.median, max))
        misses = sum(ratio < LEAST_OF_STOCK for ratio in found)
        table.row("both" if with_backward else "forward", *spread, misses)
    return min(map(min, ratios.values())) >= LEAST_OF_STOCK


def time_finite_masks(tokens: int) -> bool:
    q, k, v = torch.randn(3, 1, 8, tokens, 64)
    distance = torch.arange(tokens)[:, None] - torch.arange(tokens)
    hidden_by = {
        "causal": distance < 0,
        "window": (distance < 0) | (distance >= tokens // 8),
        "padding": (torch.arange(tokens) >= tokens // 4)[None, None, None],
    }
    values = {"-inf": -math.inf, "-10000": -1e4, "-1e9": -1e9, "lowest": torch.finfo().min}

    def attend(mask: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (sdpa(q, k, v, mask),)

    title = f"Finite masks over the same mask of -inf: 8 heads, {tokens} tokens"
    table = Table(title, "Mask", "Hidden by", "ms", "Ratio")
    ratios = []
    for name, hidden in hidden_by.items():
        masks = (torch.zeros(hidden.shape).masked_fill(hidden, each) for each in values.values())
        infinite, *finite = (Side(partial(attend, mask), activated) for mask in masks)
        expected = infinite.run()
        check_agreement(name, infinite.once().outputs, expected)
        for value, side in zip(list(values)[1:], finite, strict=True):
            check_agreement(name, side.once().outputs, expected)
            _, seconds, ratio = time_in_turns(infinite, side, 0, 15, 0.02)
            table.row(name, value, milliseconds(seconds), ratio)
            ratios.append(ratio.median)
    return min(ratios) >= LEAST_OF_INFINITE


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run python-bench activated", description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--calls", type=int, default=300, help="how many random calls")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--all", action="store_true", help="show each random call")
    parser.add_argument("--tokens", type=int, default=2048, help="of the masks")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    warnings.simplefilter("ignore", lowtri.torch.HandBackWarning)
    print(f"{machine()}, {options.threads} threads, PyTorch {torch.__version__}")

    timers = {
        "random": partial(time_random_calls, options.calls, options.seed, options.all),
        "masks": partial(time_finite_masks, options.tokens),
    }
    if missed := [section for section in options.sections if not timers[section]()]:
        raise SystemExit(f"under the target: {', '.join(missed)}")


if __name__ == "__main__":
    main()
