"""MultiHeadAttention and GroupQueryAttention, against the runtime's own kernels."""

import numpy as np
import onnxruntime
import pytest
from graphs import Graph, serve, stock_session
from onnx_builder import LOWEST


def int32(values):
    return np.array(values, np.int32)


@pytest.mark.parametrize("seed", range(200))
def test_any_multi_head_node(seed, either_way):
    graph = Graph(seed)
    batch, heads, width, value_width = graph.pick(1, 3), graph.pick(1, 4), 16, graph.pick(16, 8)
    is_causal, past = graph.pick(0, 1), graph.pick(None, None, 6)
    queries = graph.pick(1, 5, 60)
    keys = graph.pick(queries, 1, 9, 70)
    is_split = graph.pick(False, False, True)
    total, value_width = keys + (past or 0), width if past or is_split else value_width

    def exact(*shape):
        """Products of eighths are exact, so a bias of -10000 rounds them alike on both sides."""
        return np.round(graph.normal(*shape) * 8) / 8

    q = exact(batch, queries, heads * width)
    k, v = (
        exact(batch, heads, keys, w) if is_split else exact(batch, keys, heads * w)
        for w in (width, value_width)
    )
    bias = graph.pick(None, exact(heads * (2 * width + value_width)))
    padding = graph.pick(
        None,
        int32(graph.random.integers(0, total + 1, batch)),
        int32(graph.random.integers(0, total + 1, 3 * batch + 2)),
        int32(graph.random.random((batch, total)) < 0.5),
        int32(graph.random.random((batch, queries, total)) < 0.3),
    )
    score_bias = graph.pick(None, exact(graph.pick(1, batch), graph.pick(1, heads), queries, total))
    cache = [exact(batch, heads, past, width) for _ in range(2)] if past else []
    attributes = graph.pick({}, {"scale": 0.125})
    attributes |= graph.pick({}, {"mask_filter_value": graph.pick(-2.0, float(LOWEST))})
    outputs = graph.MultiHeadAttention(
        *map(graph.input, [q, k, v, bias, padding, score_bias, *cache]),
        outputs=3 if past or (value_width == width and graph.pick(False, True)) else 1,
        num_heads=heads,
        unidirectional=is_causal,
        **attributes,
    )
    graph.compare(*([outputs] if isinstance(outputs, str) else outputs))


def test_a_causal_multi_head_node_that_is_wider_than_the_library_takes():
    graph = Graph()
    qkv = [graph.input(graph.normal(1, 3, 1032)) for _ in range(3)]
    graph.compare(graph.MultiHeadAttention(*qkv, num_heads=1, unidirectional=1))


def rotary_tables(graph, pairs, dtype=np.float32):
    angles = graph.normal(200, pairs)
    return np.cos(angles).astype(dtype), np.sin(angles).astype(dtype)


@pytest.mark.parametrize("seed", range(300))
def test_any_group_query_node(seed):
    graph = Graph(seed)
    dtype = graph.pick(np.float32, np.float32, np.float16)
    kv_heads, width = graph.pick(1, 2), graph.pick(16, 32)
    heads = kv_heads * graph.pick(1, 3)
    stage = graph.pick("prompt", "token", "chunk", "shared")
    batch = graph.pick(1, 3) if stage in ("prompt", "token") else 1
    queries = 1 if stage == "token" else graph.pick(2, 7, 70)
    total = queries if stage == "prompt" else queries + graph.pick(1, 40)
    totals = [total, *graph.random.integers(1, total + 1, batch - 1)]
    past = graph.pick(total - queries, total + 5) if stage != "shared" else total
    fresh = 0 if stage == "shared" else queries

    def normal(*shape):
        return graph.normal(*shape, dtype=dtype)

    qkv = [normal(batch, queries, heads * width)]
    qkv += [normal(batch, fresh, kv_heads * width) for _ in range(2)]
    if fresh and graph.pick(False, True):
        qkv = [np.concatenate(qkv, -1), None, None]
    has_past = past > 0 or graph.pick(False, True)
    cache = [normal(batch, kv_heads, past, width) if has_past else None for _ in range(2)]
    attributes = graph.pick({}, {}, {"local_window_size": graph.pick(1, 4, 500)}, {"causal": 0})
    attributes |= graph.pick({}, {"scale": 0.1}) | graph.pick({}, {"softcap": 2.0})
    attributes |= graph.pick({}, {}, {"smooth_softmax": 1})
    rotary = [None] * 3
    if graph.pick(False, True):
        attributes |= {"do_rotary": 1, "rotary_interleaved": graph.pick(0, 1)}
        positions = graph.pick(None, graph.random.integers(0, 100, (batch, queries)))
        rotary = [*rotary_tables(graph, graph.pick(8, width // 2), dtype), positions]
    bias = graph.pick(None, normal(graph.pick(1, batch), graph.pick(1, heads), queries, total))
    sinks = graph.pick(None, None, normal(heads))

    inputs = [*qkv, *cache, int32(totals) - 1, int32(total), *rotary, bias, sinks]
    outputs = graph.GroupQueryAttention(
        *map(graph.input, inputs), outputs=3, num_heads=heads, kv_num_heads=kv_heads, **attributes
    )
    if stage == "prompt" and "local_window_size" in attributes:
        # The runtime's kernels do not agree on where a row of padding has its window.
        is_real = np.arange(queries) < np.array(totals)[:, None]
        outputs[0] = graph.Where(is_real[..., None], outputs[0], dtype(0))
    graph.compare(*outputs, tolerance=2e-5 if dtype == np.float32 else 6e-3)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("queries", "total"), [(1, 1), (1, 9), (9, 9)])
@pytest.mark.parametrize(
    "attributes",
    [{}, {"causal": 0}, {"softcap": 2.0}, {"smooth_softmax": 1}, {"local_window_size": 3}],
    ids=str,
)
def test_rows_of_the_lowest_bias_in_a_group_query_node(dtype, queries, total, attributes):
    """Each head has another bias. Products of eighths are rounded alike beside -65504."""
    graph = Graph()
    lowest = np.finfo(dtype).min
    pairs = [(lowest, lowest), (lowest, -np.inf), (-np.inf, -np.inf), (lowest, 0)]
    bias = np.array([[graph.random.choice(each, (queries, total)) for each in pairs]] * 2, dtype)
    shapes = [(2, queries, 64)] + [(2, queries, 32)] * 2 + [(2, 2, total - queries, 16)] * 2
    inputs = [np.round(graph.normal(*shape, dtype=dtype) * 8) / 8 for shape in shapes]
    inputs += [int32([total - 1] * 2), int32(total), None, None, None, bias]
    outputs = graph.GroupQueryAttention(
        *map(graph.input, inputs), outputs=3, num_heads=4, kv_num_heads=2, **attributes
    )
    graph.compare(*outputs, tolerance=2e-5 if dtype == np.float32 else 6e-3)


def generate(session, feeds):
    """A padded prompt and four tokens, with the past and the present bound to one buffer."""
    random = np.random.default_rng(1)
    caches = [np.full((2, 2, 16, 16), 7, np.float32) for _ in range(2)]
    outputs = []
    for queries, totals in [(6, [6, 3]), *((1, [7 + i, 4 + i]) for i in range(4))]:
        binding = session.io_binding()
        step = [
            random.standard_normal((2, queries, 128), np.float32),
            int32(totals) - 1,
            int32([totals[0]]),
        ]
        for name, array in zip(["input0", "input3", "input4"], step, strict=True):
            binding.bind_cpu_input(name, array)
        out, *presents = (each.name for each in session.get_outputs())
        binding.bind_output(out)
        for past, present, cache in zip(["input1", "input2"], presents, caches, strict=True):
            value = onnxruntime.OrtValue.ortvalue_from_numpy(cache)
            binding.bind_ortvalue_input(past, value)
            binding.bind_ortvalue_output(present, value)
        session.run_with_iobinding(binding)
        outputs.append(binding.copy_outputs_to_cpu()[0])
    return outputs + caches


def test_generating_in_a_shared_buffer():
    graph = Graph()
    cache = graph.normal(2, 2, 16, 16)
    packed, *others = map(
        graph.input, [graph.normal(2, 6, 128), cache, cache, int32([0]), int32([0])]
    )
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "local_window_size": 5}
    model = graph.model(
        *graph.GroupQueryAttention(
            packed, None, None, *others, *rotary_tables(graph, 8), outputs=3, **attributes
        )
    )
    served = serve(model, None, generate)
    assert served.calls == 5
    for ours, theirs in zip(served.outputs, generate(stock_session(model), None), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5)
    assert (served.outputs[-1][:, :, 10:] == 7).all() and (served.outputs[-1][0, :, :10] != 7).all()


def decoding_step(graph, changes, **attributes):
    inputs = [graph.normal(1, 1, 32)] * 3 + [graph.normal(1, 2, 4, 16)] * 2 + [int32([3]), int32(4)]
    inputs = dict(enumerate(inputs)) | changes
    inputs = [graph.input(inputs.get(port)) for port in range(max(inputs) + 1)]
    return graph.GroupQueryAttention(
        *inputs, num_heads=2, kv_num_heads=2, **{"outputs": 3} | attributes
    )


BYTES = np.ones((1, 2, 4, 16), np.int8)
QUANTISED = {"k_quant_type": "PER_TENSOR", "v_quant_type": "PER_TENSOR", "kv_cache_bit_width": 8}


@pytest.mark.parametrize(
    ("changes", "attributes", "reason"),
    [
        ({}, {"qk_output": 2, "outputs": 4}, "scores are also an output"),
        ({}, {"sliding_window_cache": 1, "local_window_size": 4}, "sliding_window_cache"),
        ({}, {"local_window_size": 0}, "local_window_size"),
        ({16: int32([1])}, {}, "query_seqlens"),
        ({3: BYTES, 4: BYTES, 12: np.float32([0.1]), 13: np.float32([0.1])}, QUANTISED, "k_scale"),
    ],
)
def test_a_group_query_node_that_is_not_served(changes, attributes, reason):
    graph = Graph()
    assert reason in graph.left_because(*decoding_step(graph, changes, **attributes))


def test_a_multi_head_node_that_is_not_served():
    graph = Graph()
    qkv = [graph.input(graph.normal(1, 5, 16)) for _ in range(3)]
    out = graph.MultiHeadAttention(*qkv, *[None] * 5, graph.input(int32([0])), num_heads=2)
    assert "past_sequence_length" in graph.left_because(out)


def test_the_projecting_node_is_reported():
    graph = Graph()
    inputs = graph.input(graph.normal(1, 5, 16)), graph.normal(16, 48), graph.normal(48)
    out = graph.Attention(*inputs, num_heads=2, domain="com.microsoft")
    assert "projections" in graph.left_because(out)


TABLE = np.ones((3, 8), np.float32)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({5: int32([4])}, "seqlens_k holds 4"),
        ({5: int32([-1])}, "seqlens_k holds -1"),
        ({5: int32([2**31 - 1])}, "seqlens_k holds 2147483647"),
        ({5: int32([7]), 6: int32(8)}, "the past has 4 tokens"),
        ({5: int32([3, 3])}, "one entry for each sequence"),
        ({6: int32(0)}, "total_sequence_length is 0"),
        ({3: np.ones((1, 2, 4, 8), np.float32)}, "a past key or value is not"),
        ({7: TABLE, 8: TABLE}, "position 3 is not among the 3"),
        ({7: TABLE, 8: TABLE, 9: np.array([[-1]])}, "position -1"),
        ({10: np.ones((1, 1, 1, 3), np.float32)}, "attention_bias needs"),
        ({11: np.ones(3, np.float32)}, "head_sink"),
    ],
)
def test_bad_inputs_are_named(changes, cause):
    graph = Graph()
    model = graph.model(*decoding_step(graph, changes, do_rotary=int(7 in changes)))
    with pytest.raises(Exception, match=f"lowtri: .*{cause}"):
        serve(model, graph.feeds, log_level=4)
