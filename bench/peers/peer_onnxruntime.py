"""ONNX Runtime: the standard Attention operator, and its own two."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import data
import numpy as np
from data import Array
from onnx import helper
from problem import Form, Problem, Runner

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

TYPES = ("f32", "f16")


def version() -> str:
    return str(onnxruntime.__version__)


def _runner(
    problem: Problem, node: Any, calls: list[tuple[dict[str, Array], dict[str, Array]]], out: Array
) -> Runner:
    """Binds each call's inputs and outputs in place, so that nothing is copied."""

    def declare(arrays: dict[str, Array]) -> list[Any]:
        return [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in arrays.items()
        ]

    graph = helper.make_graph([node], "attention", *map(declare, calls[0]))
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = problem.threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )

    bindings = []
    for inputs, outputs in calls:
        binding = session.io_binding()
        for bind, arrays in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, x in arrays.items():
                bind(name, "cpu", 0, x.dtype.type, x.shape, x.ctypes.data)
        bindings.append((binding, inputs))  # keeps their memory alive
    return Runner(lambda cache: session.run_with_iobinding(cache[0]), bindings, lambda: out)


def _attention(problem: Problem, folded: bool) -> Runner:
    q = problem.queries(folded)
    out = data.aligned(q.shape, q.dtype)
    mask = None if problem.is_square else problem.mask(folded)
    masks = {} if mask is None else {"mask": mask.astype(q.dtype)}
    calls = [({"q": q, "k": k, "v": v} | masks, {"out": out}) for k, v in problem.caches]
    node = helper.make_node("Attention", calls[0][0], ["out"], is_causal=int(problem.is_square))
    return _runner(problem, node, calls, out)


def _group_query(problem: Problem) -> Runner:
    """Past and present share one buffer, to which the operator appends the new tokens."""
    shape = problem.shape

    def new_tokens(array: Array) -> Array:
        tokens = array[:, :, -shape.queries :].swapaxes(1, 2)
        return data.aligned_copy(tokens).reshape(1, shape.queries, -1)

    new = {"q": new_tokens(problem.q), "k": new_tokens(problem.k), "v": new_tokens(problem.v)}
    lengths = {
        "last": np.array([shape.keys - 1], np.int32),
        "all": np.array([shape.keys], np.int32),
    }
    out = data.aligned(new["q"].shape, problem.q.dtype)
    calls = [
        (new | {"past_k": k, "past_v": v} | lengths, {"out": out, "present_k": k, "present_v": v})
        for k, v in problem.caches
    ]
    node = helper.make_node(
        "GroupQueryAttention",
        *calls[0],
        domain="com.microsoft",
        num_heads=shape.heads,
        kv_num_heads=shape.kv_heads,
        local_window_size=shape.window or -1,
    )
    head_major = out.reshape(1, shape.queries, shape.heads, shape.width).swapaxes(1, 2)
    return _runner(problem, node, calls, head_major)


def _multi_head(problem: Problem) -> Runner:
    shape, mask = problem.shape, problem.mask()
    inputs = {
        name: data.aligned_copy(array.swapaxes(1, 2)).reshape(shape.batch, array.shape[2], -1)
        for name, array in zip("qkv", (problem.q, problem.k, problem.v), strict=True)
    }
    names = [*inputs]
    if mask is not None:
        inputs["mask"] = mask.astype(problem.q.dtype)
        names += ["", "", "mask"]
    out = data.aligned(inputs["q"].shape, problem.q.dtype)
    node = helper.make_node(
        "MultiHeadAttention", names, ["out"], domain="com.microsoft", num_heads=shape.heads
    )
    head_major = out.reshape(shape.batch, shape.queries, shape.heads, -1).swapaxes(1, 2)
    return _runner(problem, node, [(inputs, {"out": out})], head_major)


def forms(problem: Problem) -> Iterator[Form]:
    if problem.shape.causal:
        yield "GQA", partial(_group_query, problem)
    elif problem.kind == "f32":
        yield "MHA", partial(_multi_head, problem)
    if not problem.shape.window:  # which Attention could only take as a dense mask
        folded = problem.foldings()[0]
        yield "Attention folded" if folded else "Attention", partial(_attention, problem, folded)
