"""Attention that is spelled out, against the stock runtime."""

import numpy as np
import pytest
from graphs import Graph
from onnx import TensorProto, helper
from onnx_builder import LOWEST

SWAP_HEADS = [0, 2, 1, 3]


def plain_inputs(graph, lead=(2, 3), queries=7, keys=9, width=8):
    shapes = (queries, width), (width, keys), (keys, width)
    return [graph.input(graph.normal(*lead, *shape)) for shape in shapes]


def split_heads(graph, batch, tokens, heads, width, group=1):
    """[batch, heads, tokens, width], in one of the ways that exporters get there."""
    x = graph.input(graph.normal(batch, tokens, heads // group * width))
    target = graph.pick([0, 0, -1, width], [batch, -1, heads // group, width])
    x = graph.Transpose(graph.Reshape(x, target), perm=SWAP_HEADS)
    if group == 1:
        return x
    x = graph.Reshape(x, [batch, heads // group, 1, tokens, width])
    return graph.Reshape(graph.Expand(x, [1, 1, group, 1, 1]), [batch, heads, tokens, width])


def add_term(graph, scores, shape):
    shape = [graph.pick(1, extent, extent) for extent in shape][graph.pick(0, 0, 1, 2, 3) :]
    keeps = graph.random.random(shape) < graph.pick(0.1, 0.5, 0.9)
    low = graph.pick(-1e9, float(LOWEST), -np.inf)
    match graph.pick("bias", "mask", "keep", "fill"):
        case "bias":
            return graph.Add(graph.input(graph.normal(*shape)), scores)
        case "mask":
            return graph.Add(scores, graph.input(np.where(keeps, 0, low).astype(np.float32)))
        case "keep":
            return graph.Where(graph.input(keeps), scores, graph.pick(low, -1e4))
    return graph.Where(graph.input(~keeps), graph.pick(low, -1e4), scores)


@pytest.mark.parametrize("seed", range(300))
def test_any_spelling_becomes_one_call(seed, either_way):
    graph = Graph(seed, opset=(12, 14, 18, 21)[seed % 4])
    batch, group = graph.pick(1, 3), graph.pick(1, 1, 2, 3)
    heads, width, value_width = group * graph.pick(1, 2), graph.pick(1, 8, 20), graph.pick(1, 16)
    queries, keys = graph.pick(1, 5, 40), graph.pick(1, 9, 70)
    q = split_heads(graph, batch, queries, heads, width)
    k = split_heads(graph, batch, keys, heads, width, group)
    v = split_heads(graph, batch, keys, heads, value_width, graph.pick(group, group, 1))
    if graph.pick(False, True):
        k = graph.Transpose(k, perm=[0, 1, 3, 2])
    else:
        k = graph.Transpose(graph.Reshape(k, [-1, keys, width]), perm=[0, 2, 1])
        k = graph.Reshape(k, [batch, heads, width, keys])

    def scale(x):
        return graph.pick(lambda: x, lambda: graph.Mul(-0.7, x), lambda: graph.Div(x, 1.5))()

    scores = scale(graph.MatMul(scale(q), scale(k)))
    for _ in range(graph.pick(0, 1, 1, 2, 3)):
        scores = add_term(graph, scores, (batch, heads, queries, keys))
    weights = graph.Softmax(scores, axis=graph.pick(-1, 3))
    if graph.pick(False, True):
        weights = graph.Where(graph.IsNaN(weights), 0.0, weights)
    out = graph.Reshape(graph.Transpose(graph.MatMul(weights, v), perm=SWAP_HEADS), [0, 0, -1])
    assert graph.compare(out).others == []


@pytest.mark.parametrize("seed", range(100))
def test_any_rank_and_broadcast(seed, either_way):
    graph = Graph(seed)
    lead = [graph.pick(2, 3) for _ in range(graph.pick(0, 1, 2, 3, 4))]

    def operand(*matrix):
        own = [graph.pick(1, extent, extent) for extent in lead][graph.pick(0, 0, 1, 2) :]
        return graph.input(graph.normal(*own, *matrix))

    # The bias may stretch the scores too.
    scores = graph.MatMul(operand(graph.pick(1, 5), 4), operand(4, graph.pick(1, 6)))
    weights = graph.Softmax(graph.Add(scores, operand(graph.pick(1, 5), 6)))
    graph.compare(graph.MatMul(weights, operand(6, 3)))


@pytest.mark.parametrize("seed", range(100))
def test_any_moves_before_and_after(seed, either_way):
    """Many of these are no strided view of their input, and are copied."""
    graph = Graph(seed)
    shape = [2, 6, 4, 4]

    def shuffle(x):
        for _ in range(graph.pick(1, 2)):
            x = graph.Reshape(x, graph.pick([3, 64], [6, 2, 16], [4, 3, 4, 4], [2, 2, 3, 2, 8]))
            rank = graph.constants[-1].dims[0]
            x = graph.Transpose(x, perm=graph.random.permutation(rank).tolist())
        return graph.Reshape(x, shape)

    q, k, v = (shuffle(graph.input(graph.normal(192))) for _ in range(3))
    keeps = shuffle(graph.input(graph.random.random(192) < 0.7))
    weights = graph.Softmax(graph.Where(keeps, graph.MatMul(q, k), float(LOWEST)))
    assert graph.compare(shuffle(graph.MatMul(weights, v))).others == []


@pytest.mark.parametrize(
    "extents",
    [{"lead": (0, 3)}, {"queries": 0}, {"keys": 0}, {"width": 1030}],
    ids=str,
)
def test_shapes_that_the_library_does_not_take(extents):
    graph = Graph()
    q, k, v = plain_inputs(graph, **extents)
    graph.compare(graph.MatMul(graph.Softmax(graph.Div(graph.MatMul(q, k), 32.0)), v))


@pytest.mark.parametrize("divisor", [3.0, 0.0, np.nan])
def test_a_scale_that_is_computed(divisor):
    graph = Graph()
    q, k, v = plain_inputs(graph)
    scores = graph.Div(graph.MatMul(q, k), graph.Sqrt(graph.input(np.float32(divisor))))
    graph.compare(graph.MatMul(graph.Softmax(scores), v))


def test_a_mask_expanded_to_the_shape_of_the_scores():
    graph = Graph()
    q, k, v = plain_inputs(graph)
    scores = graph.MatMul(q, k)
    hides = graph.Expand(graph.input(graph.normal(2, 1, 1, 9) > 0), graph.Shape(scores))
    out = graph.MatMul(graph.Softmax(graph.Where(hides, float(LOWEST), scores)), v)
    assert graph.compare(out).others == []


def test_a_move_that_others_read_stays_outside():
    graph = Graph()
    x = split_heads(graph, 2, 5, 3, 8)
    out = graph.MatMul(graph.Softmax(graph.MatMul(x, graph.Transpose(x, perm=[0, 1, 3, 2]))), x)
    assert "Transpose" in graph.compare(graph.Transpose(out, perm=SWAP_HEADS), out, x).others


def test_neighbours_do_not_share_a_node():
    graph = Graph()
    q, k, v = plain_inputs(graph, lead=(3, 3))
    for _ in range(2):
        q = graph.Transpose(graph.MatMul(graph.Softmax(graph.MatMul(q, k)), v), perm=[1, 0, 2, 3])
    graph.compare(q, calls=2)


@pytest.mark.parametrize("condition", [False, True])
def test_both_branches_of_an_if(condition):
    """The branches use the same names for different things."""
    graph = Graph()
    q, k, v = plain_inputs(graph)

    def branch(scale):
        inner = Graph(prefix="inner_")
        scores = inner.Mul(inner.MatMul(q, k), 0.5) if scale else inner.Neg(inner.Neg(q))
        scores = scores if scale else inner.MatMul(scores, k)
        proto = inner.proto(inner.MatMul(inner.Softmax(scores), v))
        proto.output[0].type.CopyFrom(helper.make_tensor_type_proto(TensorProto.FLOAT, None))
        return proto

    out = graph.If(graph.input(condition), then_branch=branch(True), else_branch=branch(False))
    out = graph.MatMul(graph.Softmax(graph.MatMul(graph.Reshape(out, [2, 3, 7, 8]), k)), v)
    assert [each["taken"] for each in graph.compare(out, calls=2).verdicts] == [True] * 3


# ---- What only resembles attention ----


def attend(g, scores, v, **attributes):
    return g.MatMul(g.Softmax(scores, **attributes), v)


def also(g, value, finish, through=None):
    return finish(value), g.Neg(value) if through else value


def guarded(g, s, v, fill):
    weights = g.Softmax(s)
    return g.MatMul(g.Where(g.IsNaN(weights), fill, weights), v)


def keeps(g):
    return g.input(g.normal(6, 6) > 0)


LOOKALIKES = {
    "axis -2": (lambda g, s, v: attend(g, s, v, axis=-2), "axis, -2, is not the last"),
    "axis 1": (lambda g, s, v: attend(g, s, v, axis=1), "axis, 1, is not the last"),
    "axis 3 of 5": (
        lambda g, s, v: attend(g, g.Add(s, g.input(g.normal(2, 1, 1, 6, 6))), v, axis=3),
        "axis, 3, is not the last",
    ),
    "axis 3 of an unknown rank": (
        lambda g, s, v: attend(
            g, g.Add(s, g.Reshape(g.normal(36), g.input([1, 1, 1, 6, 6]))), v, axis=3
        ),
        "not known to be the last",
    ),
    "weights out": (
        lambda g, s, v: also(g, g.Softmax(s), lambda w: g.MatMul(w, v)),
        "weights are also an output",
    ),
    "weights read": (
        lambda g, s, v: also(g, g.Softmax(s), lambda w: g.MatMul(w, v), True),
        "weights are also read",
    ),
    "weights squared": (lambda g, s, v: g.MatMul(w := g.Softmax(s), w), "weights are also read"),
    "product out": (
        lambda g, s, v: also(g, s, lambda s: attend(g, g.Mul(s, 0.5), v)),
        "scores are also an output",
    ),
    "biased scores read": (
        lambda g, s, v: also(g, g.Add(s, g.normal(6)), lambda s: attend(g, s, v), True),
        "scores are also read",
    ),
    "scores doubled": (lambda g, s, v: attend(g, g.Add(s, s), v), "scores are also read"),
    "weights on the right": (lambda g, s, v: g.MatMul(v, g.Softmax(s)), "on the right"),
    "head mask": (
        lambda g, s, v: g.MatMul(g.Mul(g.Softmax(s), g.normal(3, 1, 1)), v),
        "go to Mul",
    ),
    "scale for each head": (lambda g, s, v: attend(g, g.Mul(s, g.normal(3, 1, 1)), v), "input"),
    "reciprocal": (lambda g, s, v: attend(g, g.Div(2.0, s), v), "input"),
    "subtracted": (lambda g, s, v: attend(g, g.Sub(g.normal(6), s), v), "input"),
    "capped": (lambda g, s, v: attend(g, g.Tanh(s), v), "input"),
    "scaled after the bias": (
        lambda g, s, v: attend(g, g.Mul(g.Add(s, g.normal(6)), 0.5), v),
        "after a mask or bias",
    ),
    "filled with zero": (lambda g, s, v: attend(g, g.Where(keeps(g), s, 0.0), v), "hides nothing"),
    "filled from a tensor": (
        lambda g, s, v: attend(g, g.Where(keeps(g), s, g.normal(6, 6)), v),
        "one number",
    ),
    "NaN made one": (lambda g, s, v: guarded(g, s, v, 1.0), "weights are also read"),
    "vector of values": (lambda g, s, v: attend(g, s, g.input(g.normal(6))), "two axes"),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_lookalike_is_left_alone(name):
    build, reason = LOOKALIKES[name]
    graph = Graph()
    q, k, v = plain_inputs(graph, queries=6, keys=6, width=6)
    outputs = build(graph, graph.MatMul(q, k), v)
    assert reason in graph.left_because(*([outputs] if isinstance(outputs, str) else outputs))


def test_an_old_softmax_covers_several_axes_by_default():
    graph = Graph(opset=11)
    q, k, v = plain_inputs(graph)
    assert "axis, 1," in graph.left_because(attend(graph, graph.MatMul(q, k), v))


def test_doubles_are_left_alone():
    graph = Graph()
    q, k, v = (graph.input(graph.normal(2, 6, 6, dtype=np.float64)) for _ in range(3))
    assert "float32" in graph.left_because(attend(graph, graph.MatMul(q, k), v))


def test_a_classifier_is_left_alone():
    graph = Graph()
    logits = graph.MatMul(graph.input(graph.normal(2, 5, 8)), graph.normal(8, 6))
    assert "linear layer" in graph.left_because(attend(graph, logits, graph.normal(6, 4)))


@pytest.mark.parametrize("operand", range(3), ids=list("qkv"))
def test_an_operand_that_is_expanded_along_its_width(operand):
    graph = Graph()
    qkv = [graph.input(graph.normal(2, 3, 5, 1 if i == operand else 8)) for i in range(3)]
    qkv[operand] = graph.Expand(qkv[operand], [2, 3, 5, 8])
    scores = graph.MatMul(qkv[0], graph.Transpose(qkv[1], perm=[0, 1, 3, 2]))
    assert graph.compare(graph.MatMul(graph.Softmax(scores), qkv[2])).others == []
