"""OpenVINO: ScaledDotProductAttention on plain inputs, or fused with a KV cache kept as state."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import data
import numpy as np
from data import Array
from problem import Form, Problem, Runner

import lowtri

# Importing the model converter sends usage statistics; this makes openvino go without it.
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
import openvino  # noqa: E402
from openvino import opset13 as ops  # noqa: E402
from openvino.op.util import Variable, VariableInfo  # noqa: E402

TYPES = ("f32", "f16", "bf16")
CORE = openvino.Core()


def version() -> str:
    return str(openvino.__version__).partition("-")[0]


def _type(kind: str) -> Any:
    return getattr(openvino.Type, kind)


def _tensor(array: Array, kind: str) -> Any:
    return openvino.Tensor(data.bits(array), list(array.shape), _type(kind))


def _compile(problem: Problem, model: Any) -> tuple[Any, str]:
    """Left alone, it would compute f32 in bf16 and keep a cache in 8 bits."""
    settings = {
        "INFERENCE_NUM_THREADS": problem.threads,
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": problem.kind,
        "KV_CACHE_PRECISION": problem.kind,
    }
    compiled = CORE.compile_model(model, "CPU", settings)
    used = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return compiled, "" if used == problem.kind else f"computes in {used}"


def _mask(problem: Problem, folded: bool) -> Array | None:
    mask = None if problem.is_square else problem.mask(folded)
    return None if mask is None else lowtri.convert(mask, problem.q.dtype)


def _stateless(problem: Problem, folded: bool) -> Runner:
    """The operator has no GQA, but broadcasts: each KV head is a batch entry with one head."""
    shape, kind = problem.shape, problem.kind
    batch = shape.batch * (1 if folded or shape.group == 1 else shape.kv_heads)

    def batched(array: Array) -> Array:
        return array.reshape(batch, -1, *array.shape[2:])

    q, mask = batched(problem.queries(folded)), _mask(problem, folded)
    calls = [
        [q, *map(batched, cache), *([] if mask is None else [mask])] for cache in problem.caches
    ]
    inputs = [ops.parameter(list(array.shape), _type(kind)) for array in calls[0]]
    node = ops.scaled_dot_product_attention(*inputs, causal=problem.is_square)
    compiled, remark = _compile(problem, openvino.Model([node], inputs))

    out = data.aligned(q.shape, q.dtype)
    request = compiled.create_infer_request()
    request.set_output_tensor(_tensor(out, kind))
    caches = [(dict(enumerate(_tensor(x, kind) for x in arrays)), arrays) for arrays in calls]

    def run(cache: tuple[dict[int, Any], object]) -> None:
        request.set_input_tensors(cache[0])
        _infer(request)

    return Runner(run, caches, lambda: out, remark)


def _infer(request: Any) -> None:
    request.infer(share_outputs=True)


def _stateful_model(problem: Problem) -> Any:
    """The graph of an exported language model, which the CPU plugin fuses into one node."""
    shape, element = problem.shape, _type(problem.kind)
    q = ops.parameter([-1, shape.heads, -1, shape.width], element)
    cache_shape = [-1, shape.kv_heads, -1, shape.width]
    tokens = [ops.parameter(cache_shape, element) for _ in "kv"]
    beams = ops.parameter([-1], openvino.Type.i32)
    operands, stores = [], []
    for name, new in zip("kv", tokens, strict=True):
        info = VariableInfo()
        info.variable_id, info.data_type = name, element
        info.data_shape = openvino.PartialShape(cache_shape)
        variable = Variable(info)
        cache = ops.concat([ops.gather(ops.read_value(variable), beams, 0), new], 2)
        stores.append(ops.assign(cache, variable))
        if shape.group > 1:
            ones = ops.constant(np.ones((1, 1, shape.group, 1, 1), np.float32), element)
            repeated = ops.multiply(ops.unsqueeze(cache, 2), ones)
            cache = ops.reshape(repeated, [0, shape.heads, -1, shape.width], True)
        operands.append(cache)
    node = ops.scaled_dot_product_attention(q, *operands, causal=True)
    return openvino.Model([ops.result(node)], stores, [q, *tokens, beams])


def _stateful(problem: Problem) -> Runner:
    """Each call appends its tokens, so a cache ends the run a few percent longer at most."""
    kind, new = problem.kind, problem.shape.queries
    compiled, remark = _compile(problem, _stateful_model(problem))
    inputs = [data.aligned_copy(x[:, :, -new:]) for x in (problem.q, problem.k, problem.v)]
    past = {"k": problem.k[:, :, :-new], "v": problem.v[:, :, :-new]}
    past = {name: data.aligned_copy(array) for name, array in past.items()}
    requests = [compiled.create_infer_request() for _ in problem.caches]
    for request in requests:
        tensors = [*(_tensor(x, kind) for x in inputs), openvino.Tensor(np.zeros(1, np.int32))]
        request.set_input_tensors(dict(enumerate(tensors)))
        for state in request.query_state():
            state.state = _tensor(past[state.name], kind)

    def output() -> Array:
        return np.array(requests[0].get_output_tensor().data).view(inputs[0].dtype)

    return Runner(_infer, requests, output, remark)


def forms(problem: Problem) -> Iterator[Form]:
    if problem.shape.is_step:
        yield "stateful", partial(_stateful, problem)
    for folded in problem.foldings():
        yield "folded" if folded else "sdpa", partial(_stateless, problem, folded)
