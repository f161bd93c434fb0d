"""ggml, from the llama.cpp build in LOWTRI_LLAMA_BUILD: flash attention, or two matrix products."""

import ctypes
import functools
import itertools
import os
import weakref
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_float, c_int, c_int64, c_size_t, c_void_p
from functools import partial
from typing import Any

import data
import native
import numpy as np
from data import Array
from problem import Form, Problem, Runner

TYPES = tuple(name for name in native.FORMATS if name != "bool")
LIBRARY = ctypes.CDLL(f"{os.environ['LOWTRI_LLAMA_BUILD']}/bin/libggml-cpu.so")


class InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def ggml(name: str, *arguments: Any, result: Any = c_void_p) -> Any:
    """Plain integers and None pass as pointers; anything else has its ctypes type."""
    types: list[Any] = [
        c_void_p if isinstance(value, int | None) else type(value) for value in arguments
    ]
    return ctypes.CFUNCTYPE(result, *types)((f"ggml_{name}", LIBRARY))(*arguments)


def version() -> str:
    return " ".join(ggml(name, result=c_char_p).decode() for name in ("version", "commit"))


@functools.cache
def _type(dtype: np.dtype[Any]) -> c_int:
    name = next(kind for kind, known in data.DTYPES.items() if known == dtype)
    theirs = b"f8_e4m3" if name == "fp8" else name.encode()
    codes = map(c_int, itertools.count())
    return next(code for code in codes if ggml("type_name", code, result=c_char_p) == theirs)


@functools.cache
def _backend(threads: int) -> int:
    backend: int = ggml("backend_cpu_init")
    ggml("backend_cpu_set_n_threads", backend, c_int(threads), result=None)
    return backend


class Graphs:
    """Tensors over NumPy's memory, which is the same kind that the other sides get."""

    def __init__(self) -> None:
        self.context = ggml("init", InitParams(16 << 20, None, True))
        weakref.finalize(self, ggml, "free", self.context)
        self._arrays: list[Array] = []

    def op(self, name: str, *arguments: Any) -> int:
        return int(ggml(name, self.context, *arguments))

    def place(self, tensor: int, array: Array) -> int:
        self._arrays.append(array)
        buffer = ggml("backend_cpu_buffer_from_ptr", array.ctypes.data, c_size_t(array.nbytes))
        ggml("backend_tensor_alloc", buffer, tensor, array.ctypes.data, result=c_int)
        return tensor

    def tensor(self, array: Array) -> int:
        extents = [*reversed(array.shape), 1, 1][:4]
        extents[0] *= ggml("blck_size", _type(array.dtype), result=c_int64)
        return self.place(
            self.op("new_tensor_4d", _type(array.dtype), *map(c_int64, extents)), array
        )

    def runner(self, results: list[int], threads: int, output: Array) -> Runner:
        graphs = [self.op("new_graph_custom", c_size_t(16), c_bool(False)) for _ in results]
        for graph, result in zip(graphs, results, strict=True):
            ggml("build_forward_expand", graph, result, result=None)
        compute = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)(
            ("ggml_backend_graph_compute", LIBRARY)
        )
        caches = [(graph, self) for graph in graphs]  # keeps their memory alive
        return Runner(lambda cache: compute(_backend(threads), cache[0]), caches, lambda: output)


def _inputs(problem: Problem, graphs: Graphs, folded: bool) -> tuple[int, int | None, c_float]:
    """Q, which ggml takes in f32 whatever the cache; the mask; and the scale."""
    q = data.aligned_copy(data.widen(problem.queries(folded)).astype(np.float32))
    mask = problem.mask(folded)
    return (
        graphs.tensor(q),
        None if mask is None else graphs.tensor(data.aligned_copy(mask.astype(np.float16))),
        c_float(problem.shape.width**-0.5),
    )


def _flash(problem: Problem, folded: bool) -> Runner:
    graphs = Graphs()
    q, mask, scale = _inputs(problem, graphs, folded)
    out = data.aligned(problem.queries(folded).swapaxes(1, 2).shape, np.float32)
    results = []
    for cache in problem.caches:
        k, v = map(graphs.tensor, cache)
        result = graphs.op("flash_attn_ext", q, k, v, mask, scale, c_float(0), c_float(0))
        results.append(graphs.place(result, out))
    return graphs.runner(results, problem.threads, out.swapaxes(1, 2))


def _matmul(problem: Problem, folded: bool) -> Runner:
    """As llama.cpp does without flash attention, where it stores V transposed."""
    graphs = Graphs()
    q, mask, scale = _inputs(problem, graphs, folded)
    out = data.aligned(problem.queries(folded).shape, np.float32)
    scores = data.aligned((*out.shape[:-1], problem.shape.keys), np.float32)
    results = []
    for cache in problem.copies(problem.k, data.aligned_copy(problem.v.swapaxes(2, 3))):
        k, v = map(graphs.tensor, cache)
        logits = graphs.place(graphs.op("mul_mat", k, q), scores)
        weights = graphs.place(graphs.op("soft_max_ext", logits, mask, scale, c_float(0)), scores)
        results.append(graphs.place(graphs.op("mul_mat", v, weights), out))
    return graphs.runner(results, problem.threads, out)


def forms(problem: Problem) -> Iterator[Form]:
    # Its tiles are 64 rows, so folding can only matter to fewer queries than that.
    foldings = problem.foldings() if problem.shape.is_step else [False]
    for folded in foldings:
        yield "flash folded" if folded else "flash", partial(_flash, problem, folded)
    # llama.cpp cannot transpose a quantised V, and the products would skip nothing of a window.
    if problem.kind in native.FLOAT_TYPES and not problem.shape.window:
        folded = foldings[0]
        yield "matmul folded" if folded else "matmul", partial(_matmul, problem, folded)
