"""The standard Attention operator."""

import ctypes
import importlib

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import Graph, serve, stock_session
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator

importlib.import_module("onnx.backend.test.case.node.attention")
CASES = [each for each in node_cases._NodeTestCases if len(each.model.graph.node) == 1]
CASES = [each for each in CASES if each.model.graph.node[0].op_type == "Attention"]


def run_any_type(session, feeds):
    """The runtime's own conversions know no bfloat16."""
    values = {
        name: onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type(
            x, onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        )
        for name, x in feeds.items()
    }
    return [
        np.frombuffer(
            ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()),
            onnx.helper.tensor_dtype_to_np_dtype(value.element_type()),
        ).reshape(value.shape())
        for value in session.run_with_ort_values(None, values)
    ]


def is_servable(case):
    """All but the score matrix, which lowtri never forms, and a softmax in doubles."""
    (node,) = case.model.graph.node
    precisions = [each.i for each in node.attribute if each.name == "softmax_precision"]
    return len(node.output) < 4 and onnx.TensorProto.DOUBLE not in precisions


def test_most_cases_are_served():
    assert sum(map(is_servable, CASES)) > 60


@pytest.mark.filterwarnings("ignore:lowtri. no attention was taken")
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_onnx_case(case):
    for inputs, outputs in case.data_sets:
        names = [each.name for each in case.model.graph.input]
        feeds = {name: np.array(x, order="C") for name, x in zip(names, inputs, strict=True)}
        served = serve(case.model.SerializeToString(), feeds, run_any_type)
        assert served.calls == served.verdicts[0]["taken"] == is_servable(case), served.verdicts
        if len(outputs) == 4:
            # The score matrix is the runtime's own, which spells -inf as the lowest number.
            stock = run_any_type(stock_session(case.model.SerializeToString()), feeds)
            np.testing.assert_array_equal(served.outputs[3], stock[3])
        Runner.assert_similar_outputs(outputs[:3], served.outputs[:3], case.rtol, case.atol)


@pytest.mark.parametrize("seed", range(200))
def test_any_node_agrees_with_the_runtime(seed):
    graph = Graph(seed, opset=23 + seed % 3)
    dtype = graph.pick(np.float32, np.float32, np.float16)
    batch, kv_heads, group = graph.pick(1, 3), graph.pick(1, 2), graph.pick(1, 3)
    heads, width, value_width = kv_heads * group, graph.pick(8, 20), graph.pick(8, 24)
    queries, keys, past = graph.pick(1, 5, 70), graph.pick(1, 5, 70), graph.pick(None, None, 0, 9)
    keys = 1 if past and queries == 1 else keys  # see the next test
    attributes = {"is_causal": graph.pick(0, 1)}
    attributes |= graph.pick({}, {"scale": 0.25}) | graph.pick({}, {"softcap": 2.0})
    if graph.opset == 25:
        attributes |= graph.pick({}, {"left_window_size": graph.pick(0, 3, 2**40)})
        attributes |= {} if attributes["is_causal"] else graph.pick({}, {"right_window_size": 2})

    shapes = (heads, queries, width), (kv_heads, keys, width), (kv_heads, keys, value_width)
    if graph.pick(False, True):
        attributes |= {"q_num_heads": heads, "kv_num_heads": kv_heads}
        shapes = [(tokens, count * columns) for count, tokens, columns in shapes]
    inputs = [graph.normal(batch, *shape, dtype=dtype) for shape in shapes]

    lead = graph.pick((), (graph.pick(1, batch), graph.pick(1, heads)))
    keeps = graph.random.random((*lead, queries, keys + (past or 0))) < graph.pick(0.2, 0.9)
    low = graph.pick(-np.inf, np.finfo(dtype).min)
    inputs.append(
        graph.pick(None, keeps, np.where(keeps, graph.normal(*keeps.shape), low).astype(dtype))
    )
    if past is not None:
        inputs += [
            graph.normal(batch, kv_heads, past, w, dtype=dtype) for w in (width, value_width)
        ]
    elif graph.opset > 23 and graph.pick(False, True):
        inputs += [None, None, graph.random.integers(0, keys + 1, batch)]
    outputs = graph.Attention(
        *map(graph.input, inputs), outputs=1 if past is None else 3, **attributes
    )
    outputs = [outputs] if past is None else outputs[: graph.pick(1, 3)]
    graph.compare(*outputs, tolerance=2e-5 if dtype == np.float32 else 6e-3)


@pytest.mark.parametrize(
    "shape", [(), (1,), (5, 1), (2, 1, 1), (3, 1, 5, 1), (1, 2, 1, 1)], ids=str
)
@pytest.mark.parametrize("is_boolean", [False, True])
def test_a_mask_of_one_key_broadcasts_in_opset_23(shape, is_boolean):
    """The runtime's kernel wants it written out."""
    results = []
    for written_shape in (shape, (3, 2, 5, 7)):
        graph = Graph(opset=23)
        qkv = [graph.normal(3, 2, tokens, 8) for tokens in (5, 7, 7)]
        mask = graph.random.random(shape) < 0.7 if is_boolean else graph.normal(*shape)
        out = graph.Attention(*map(graph.input, [*qkv, np.broadcast_to(mask, written_shape)]))
        results.append((graph.model(out), graph.feeds))
    served, (model, feeds) = serve(*results[0]), results[1]
    assert served.calls == 1
    np.testing.assert_allclose(served.outputs, stock_session(model).run(None, feeds), atol=2e-6)


@pytest.mark.parametrize("length", [1, 3, 7])
def test_a_mask_is_padded_or_cropped_in_opset_25(length):
    graph = Graph(opset=25)
    inputs = [graph.normal(1, 2, 5, 8) for _ in range(3)] + [graph.normal(5, length)]
    graph.compare(graph.Attention(*map(graph.input, inputs)))


def test_one_query_after_a_past_is_causal_as_the_operator_defines():
    """The runtime's kernel lets it see all the new keys."""
    graph = Graph(opset=24)
    q, k, v, *past = (graph.input(graph.normal(1, 2, tokens, 8)) for tokens in (1, 5, 5, 3, 3))
    model = graph.model(*graph.Attention(q, k, v, None, *past, outputs=3, is_causal=1))
    served = serve(model, graph.feeds)
    assert served.calls == 1
    expected = ReferenceEvaluator(model).run(None, graph.feeds)
    Runner.assert_similar_outputs(expected, served.outputs, 0, 1e-6)


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"outputs": 4}, "scores are also an output"),
        ({"softmax_precision": onnx.TensorProto.DOUBLE}, "softmax_precision"),
        ({"softcap": -1.0}, "softcap"),
        ({"softcap": 1e30}, "softcap"),
    ],
)
def test_what_is_not_served_stays_with_the_runtime(attributes, reason):
    graph = Graph(opset=24)
    outputs = graph.Attention(
        *(graph.input(graph.normal(1, 2, 5, 8)) for _ in range(3)), **attributes
    )
    assert reason in graph.left_because(*([outputs] if isinstance(outputs, str) else outputs))


@pytest.mark.parametrize(
    ("port", "array", "cause"),
    [
        (1, np.zeros((2, 2, 5, 4), np.float32), "different widths"),
        (1, np.zeros((1, 2, 5, 8), np.float32), "batch sizes"),
        (2, np.zeros((2, 2, 4, 8), np.float32), "different lengths"),
        (2, np.zeros((2, 1, 5, 8), np.float32), "do not form groups"),
        (3, np.zeros((4, 5), np.float32), "does not broadcast"),
        (3, np.zeros((5, 6), np.float32), "attn_mask has 6 keys"),
        (6, np.array([5, 6]), "holds 6"),
        (6, np.array([5]), "one entry for each sequence"),
    ],
)
def test_bad_inputs_are_named(port, array, cause):
    graph = Graph(opset=24)
    inputs = [graph.normal(2, 2, 5, 8)] * 3 + [None] * 4
    inputs[port] = array
    with pytest.raises(Exception, match=f"lowtri: .*{cause}"):
        serve(graph.model(graph.Attention(*map(graph.input, inputs))), graph.feeds, log_level=4)
