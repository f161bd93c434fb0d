"""vLLM: its CPU attention kernel alone, built for this CPU from the source in LOWTRI_VLLM_TREE."""

import functools
import os
import runpy
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from data import Array
from peer_pytorch import as_tensor
from problem import Form, Problem, Runner
from torch.utils import cpp_extension

TYPES = ("f32", "f16", "bf16")
TREE = Path(os.environ["LOWTRI_VLLM_TREE"])
WIDTHS = [32, 64, 128, 256]  # the suite's; each one adds to the build's time
PAGE_SIZE = 128  # its default on a CPU


def version() -> str:
    return TREE.name.removeprefix("vllm-")


@functools.cache
def _kernel() -> Any:
    generator = runpy.run_path(str(TREE / "csrc/cpu/generate_cpu_attn_dispatch.py"))
    cases = {"HEAD_DIMS_32": WIDTHS, "HEAD_DIMS_16": [], "ISA_FOR_32": ["VEC"], "ISA_FOR_FP8": []}
    for name, kept in cases.items():
        generator[name][:] = kept
    objects = TREE / f"build-{torch.backends.cpu.get_cpu_capability()}"
    objects.mkdir(exist_ok=True)
    header = TREE / "csrc/cpu/cpu_attn_dispatch_generated.h"
    if not header.exists():
        header.write_text(generator["generate_header_file"]())
    return cpp_extension.load_inline(
        "vllm_attention",
        ['#include "cpu/cpu_attn.cpp"', '#include "cpu/utils.cpp"'],
        functions=[
            "get_scheduler_metadata",
            "cpu_attn_reshape_and_cache",
            "cpu_attention_with_kv_cache",
        ],
        extra_include_paths=[f"{TREE}/csrc", f"{sys.prefix}/include"],
        extra_cflags=["-O3", "-march=native", "-fopenmp", "-DNDEBUG", "-DVLLM_NUMA_DISABLED"],
        extra_ldflags=["-lsleef"],
        build_directory=str(objects),
    )


def _paged(problem: Problem, splits_keys: bool) -> Runner:
    """Filling its cache and scheduling, which a model does once for all layers, are not timed."""
    kernel, shape = _kernel(), problem.shape

    def tokens(array: Array) -> Any:
        return as_tensor(array, problem.kind).transpose(1, 2).flatten(0, 1).contiguous()

    q, k, v = map(tokens, (problem.q, problem.k, problem.v))
    out = torch.empty_like(q)
    table = torch.arange(shape.batch * -(-shape.keys // PAGE_SIZE)).int().view(shape.batch, -1)
    slots = (table[:, :1] * PAGE_SIZE + torch.arange(shape.keys)).flatten()
    pages = torch.zeros(2, table.numel(), shape.kv_heads, PAGE_SIZE, shape.width, dtype=q.dtype)
    kernel.cpu_attn_reshape_and_cache(k, v, *pages, slots, "vec", 1, 1, "auto")
    caches = [tuple(pages.clone()) for _ in problem.caches]

    starts = torch.arange(shape.batch + 1).int() * shape.queries
    lengths = torch.full((shape.batch,), shape.keys).int()
    window = shape.window or -1
    schedule = kernel.get_scheduler_metadata(
        *(shape.batch, shape.heads, shape.kv_heads, shape.width, lengths, q.dtype, starts),
        *(shape.causal, window, "vec", splits_keys, None, "auto"),
    )
    rest = (out, starts, lengths, shape.width**-0.5, shape.causal, None, window, table, 0, schedule)

    def run(cache: tuple[Any, Any]) -> None:
        kernel.cpu_attention_with_kv_cache(q, *cache, *rest, None, None, 1, 1, "auto")

    def output() -> Array:
        head_major: Array = out.unflatten(0, (shape.batch, -1)).transpose(1, 2).float().numpy()
        return head_major

    return Runner(run, caches, output)


def forms(problem: Problem) -> Iterator[Form]:
    torch.set_num_threads(problem.threads)
    if problem.shape.biased:  # which it has no input for
        return
    yield "paged", partial(_paged, problem, False)
    if problem.shape.is_step:
        yield "split keys", partial(_paged, problem, True)
