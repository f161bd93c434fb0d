"""PyTorch: scaled_dot_product_attention, and compiled FlexAttention for a window."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch._inductor.config
from data import Array
from problem import Form, Problem, Runner
from torch.nn.attention import flex_attention
from torch.nn.functional import scaled_dot_product_attention

TYPES = ("f32", "f16", "bf16")
DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def version() -> str:
    return str(torch.__version__)


def as_tensor(array: Array, kind: str) -> Any:
    return torch.from_numpy(array.view("u1")).view(DTYPES[kind])


def _runner(problem: Problem, attend: Callable[..., Any], q: Array, repeats: int = 1) -> Runner:
    queries = as_tensor(q, problem.kind)
    caches = [[as_tensor(array, problem.kind) for array in cache] for cache in problem.caches]
    if repeats > 1:
        caches = [[array.repeat_interleave(repeats, 1) for array in cache] for cache in caches]
    if problem.shape.token_major:  # it reads these in place, as lowtri does
        caches = [[x.transpose(1, 2).contiguous().transpose(1, 2) for x in kv] for kv in caches]
    last = {}

    def run(cache: list[Any]) -> None:
        last["out"] = attend(queries, *cache)

    return Runner(run, caches, lambda: last["out"].float().numpy())


def _sdpa(problem: Problem, folded: bool, repeats: int = 1) -> Runner:
    mask = None if problem.is_square else problem.mask(folded)
    attend = partial(
        scaled_dot_product_attention,
        attn_mask=None if mask is None else torch.from_numpy(mask).to(DTYPES[problem.kind]),
        is_causal=problem.is_square,
        enable_gqa=not folded and repeats < problem.shape.group,
    )
    return _runner(problem, attend, problem.queries(folded), repeats)


def _flex(problem: Problem) -> Runner:
    shape, window = problem.shape, problem.shape.window
    blocks = flex_attention.create_block_mask(
        lambda _batch, _head, p, j: (j <= p) & (j > p - window),
        *(None, None, shape.queries, shape.keys, "cpu"),
    )
    # Its own test for vector instructions fails on conda-forge's build, which unbundles SLEEF.
    torch._inductor.config.cpp.vec_isa_ok = True
    compiled = torch.compile(flex_attention.flex_attention, dynamic=False)
    runner = _runner(
        problem, partial(compiled, block_mask=blocks, enable_gqa=True), problem.queries()
    )
    runner.run(runner.caches[0])  # compiles
    return runner


def forms(problem: Problem) -> Iterator[Form]:
    torch.set_num_threads(problem.threads)
    torch.set_grad_enabled(False)
    if problem.shape.window:
        yield "flex", partial(_flex, problem)
    for folded in problem.foldings():
        yield "folded" if folded else "sdpa", partial(_sdpa, problem, folded)
    if problem.is_square and problem.shape.group > 1:
        yield "repeated", partial(_sdpa, problem, False, problem.shape.group)
