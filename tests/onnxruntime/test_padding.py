"""Keys under a very low finite bias are skipped only where they have no weight."""

import re

import numpy as np
import pytest
from graphs import Graph, compare, serve
from onnx_builder import LOWEST
from onnx_spelled import Spelled, Term, random_case

import lowtri

LOWS = [-1e4, -1e9, float(LOWEST)]
TOKENS = 256


class Padded:
    def __init__(self, lengths, heads=2, tokens=TOKENS):
        self.graph = graph = Graph()
        # Sixteenths multiply and add exactly, so a low bias rounds alike on both sides.
        self.q, self.k, self.v = (
            np.round(graph.normal(len(lengths), heads, tokens, 16) * 16) / 16 for _ in range(3)
        )
        self.keeps = np.arange(tokens) < np.array(lengths)[:, None, None, None]

    def bias(self, low):
        return self.graph.input(np.where(self.keeps, 0, low).astype(np.float32))

    def run(self, capfd, mask, guard=False):
        """Returns the output, the share of pairs computed, and whether a row was done by steps."""
        graph = self.graph
        k = graph.Transpose(graph.input(self.k), perm=[0, 1, 3, 2])
        weights = graph.Softmax(mask(graph.Mul(graph.MatMul(graph.input(self.q), k), 0.25)))
        if guard:
            weights = graph.Where(graph.IsNaN(weights), 0.0, weights)
        self.model = graph.model(graph.MatMul(weights, graph.input(self.v)))
        (out,) = compare(self.model, graph.feeds, log_level=0).outputs
        log = capfd.readouterr().err
        computed, pairs = np.array(re.findall(r"computed (\d+) of (\d+) pairs", log), int).sum(0)
        return out, computed / pairs, "by steps" in log

    def run_biased(self, capfd, low, **options):
        return self.run(capfd, lambda scores: self.graph.Add(scores, self.bias(low)), **options)

    def run_filled(self, capfd, low):
        keeps = self.graph.input(self.keeps)
        return self.run(capfd, lambda scores: self.graph.Where(keeps, scores, low))


@pytest.mark.parametrize("low", [*LOWS, -np.inf])
@pytest.mark.parametrize("run", [Padded.run_biased, Padded.run_filled])
def test_padding_is_skipped(capfd, run, low):
    assert run(Padded([64, 256, 64]), capfd, low)[1:] == (0.5, False)


@pytest.mark.parametrize("low", LOWS)
def test_a_fully_padded_row_is_computed_and_its_neighbour_still_skips(capfd, low):
    case = Padded([0, 128])
    out, share, by_steps = case.run_biased(capfd, low)
    assert (share, by_steps) == (0.75, False)
    # -10000 leaves the products their say. The others round them away.
    is_mean = np.allclose(out[0], case.v[0].mean(1, keepdims=True), atol=1e-5)
    assert is_mean == (low != -1e4)


@pytest.mark.parametrize("low", LOWS)
def test_a_fully_filled_row_is_the_mean_of_the_values(capfd, low):
    case = Padded([0, 128])
    out, share, by_steps = case.run_filled(capfd, low)
    np.testing.assert_allclose(out[0, :, 7], case.v[0].mean(1), atol=1e-5)
    assert (share, by_steps) == (0.25, True)


@pytest.mark.parametrize("guard", [False, True])
def test_a_row_of_minus_infinity_is_nan_unless_guarded(capfd, guard):
    out, _, _ = Padded([0, 128]).run_biased(capfd, -np.inf, guard=guard)
    np.testing.assert_array_equal(out[0], 0 if guard else np.nan)


def test_the_guard_also_clears_a_row_with_a_nan(capfd):
    case = Padded([128])
    case.q[0, 1, 5, 3] = np.nan
    out, _, _ = case.run_biased(capfd, float(LOWEST), guard=True)
    assert not out[0, 1, 5].any() and out[0, 1, 6].all()


def test_a_product_can_outweigh_the_bias(capfd):
    case = Padded([64])
    case.q[0, 1, 3], case.k[0, 1, 200] = 16, 256
    out, share, _ = case.run_biased(capfd, -1e4)
    np.testing.assert_array_equal(out[0, 1, 3], case.v[0, 1, 200])
    assert 0.25 < share < 0.5  # only the rows beside that one compute the padding


def test_a_fill_can_outweigh_the_products(capfd):
    case = Padded([64])
    case.q[0, 1, 3], case.k[0, 1] = 16, -256
    out, _, _ = case.run_filled(capfd, -1e4)
    np.testing.assert_allclose(out[0, 1, 3], case.v[0, 1, 64:].mean(0), atol=1e-5)


@pytest.mark.parametrize("tensor", ["k", "v"])
def test_nan_in_a_skipped_key_does_not_arrive(capfd, tensor):
    case = Padded([64])
    clean, _, _ = case.run_biased(capfd, float(LOWEST))
    graph = case.graph
    (spoiled,) = (x for x in graph.feeds.values() if np.array_equal(x, getattr(case, tensor)))
    spoiled[0, 1, 200] = np.nan
    (out,) = serve(case.model, graph.feeds).outputs
    np.testing.assert_allclose(out, clean, rtol=0, atol=2e-5)


@pytest.mark.parametrize("low", LOWS)
def test_left_padding_under_a_causal_fill(capfd, low):
    """A padded query's earlier keys then tie with the later ones that are not padding."""
    case = Padded([100, 3])
    case.keeps = ~case.keeps
    graph, earlier = case.graph, np.tri(TOKENS, dtype=bool)
    case.run(capfd, lambda scores: graph.Add(graph.Where(earlier, scores, low), case.bias(low)))


@pytest.mark.parametrize(("heads", "tokens", "lengths"), [(5, 640, [320, 0]), (2, 384, [192] * 5)])
def test_a_large_bias_is_folded_in_pieces(capfd, by_the_library, heads, tokens, lengths):
    case = Padded(lengths, heads, tokens)
    graph = case.graph
    positions = graph.input(graph.normal(heads, tokens, tokens))
    _, share, by_steps = case.run(
        capfd, lambda scores: graph.Add(graph.Add(scores, positions), case.bias(float(LOWEST)))
    )
    assert (share, by_steps) == (np.mean(lengths) / tokens, 0 in lengths)


@pytest.mark.parametrize("slope", [-8, 8])
def test_a_steep_alibi_under_a_causal_mask_is_folded(capfd, by_the_library, slope):
    case = Padded([TOKENS])
    case.keeps = np.tri(TOKENS, dtype=bool)
    graph, alibi = case.graph, slope * np.arange(-128, 128, dtype=np.float32)
    _, share, by_steps = case.run(
        capfd, lambda scores: graph.Add(graph.Add(scores, alibi), case.bias(float(LOWEST)))
    )
    assert share < 0.7 and not by_steps


def test_a_bias_and_full_padding_round_in_the_order_of_the_graph(capfd):
    case = Padded([0, 128])
    graph, positions = case.graph, case.graph.normal(TOKENS, TOKENS)
    case.run(capfd, lambda scores: graph.Add(graph.Add(scores, positions), case.bias(-1e4)))


def compare_logged(capfd, case, graph):
    """Returns who computed the call."""
    graph.compare(case.build(graph), log_level=0)
    log = capfd.readouterr().err
    marks = {"steps": "pairs, by steps", "both": "some rows by steps", "library": " pairs"}
    return next(name for name, mark in marks.items() if mark in log)


@pytest.fixture(params=["portable", "avx2", "neon", ""])
def isa(request, monkeypatch):
    isa = request.param
    if isa and isa not in lowtri.info()["usable_isas"]:
        pytest.skip(f"this CPU has no {isa}")
    monkeypatch.setenv("LOWTRI_ISA", isa)
    return isa


def test_any_padded_batch_equals_the_runtime(capfd, monkeypatch, tmp_path, isa):
    ways = set()
    for seed in range(60 if isa else 200):
        graph = Graph(seed)
        monkeypatch.setenv("LOWTRI_RECORD", str(tmp_path / "calls.json") if seed % 2 else "")
        ways.add(compare_logged(capfd, random_case(graph, 1 << 21), graph))
    assert ways == {"steps", "library", "both"}


@pytest.mark.parametrize("layout", ["heads", "tokens", "transposed K"])
def test_narrow_heads_equal_the_runtime(capfd, isa, layout):
    for width in [*range(1, 18), 24, 31]:
        for queries in (1, 7):
            graph = Graph(width)
            keys = int(graph.random.integers(60, 300))
            case = Spelled((), (keys,), 3, queries, keys, width, layout)
            assert compare_logged(capfd, case, graph) == "steps"


@pytest.mark.parametrize("queries", [1, 7])
@pytest.mark.parametrize("width", [3, 12, 20])
def test_nan_in_the_next_head_is_read_but_does_not_arrive(queries, width):
    graph = Graph()
    k, v = graph.normal(1, 300, 2, width), graph.normal(1, 300, 2, width)
    k[:, :, 1] = v[:, :, 1] = np.nan
    q = graph.input(graph.normal(1, 2, queries, width))
    weights = graph.Softmax(graph.MatMul(q, graph.Transpose(graph.input(k), perm=[0, 2, 3, 1])))
    out = graph.MatMul(weights, graph.Transpose(graph.input(v), perm=[0, 2, 1, 3]))
    (out,) = compare(graph.model(out), graph.feeds).outputs
    assert np.isfinite(out[:, 0]).all()
    assert np.isnan(out[:, 1]).all()


ROWS_HIDDEN = Term("Add", "rows", -np.inf)


@pytest.mark.parametrize(
    ("case", "way"),
    [
        (Spelled((ROWS_HIDDEN,), heads=1), "library"),
        (Spelled((Term("Add", "causal", -1e4), Term("Add", "keys", -1e4)), heads=4), "library"),
        (Spelled((Term("Where", "rows", -1e9),), (256, 200), heads=1), "steps"),
        (Spelled((Term("Where", "causal", -1e9), ROWS_HIDDEN), (256, 200), heads=4), "library"),
        (Spelled((Term("Add", "rows", -1e4), Term("Add", "bias")), (90,), heads=8), "steps"),
        (Spelled((ROWS_HIDDEN,), (70, 9), 1, 70, 70, 1152), "steps"),
        (Spelled((ROWS_HIDDEN,), (17, 4), queries=17, keys=17), "steps"),
        (Spelled(heads=2, queries=1, keys=2048), "library"),
        (Spelled(heads=2, queries=1, keys=2048, layout="transposed K"), "steps"),
        (Spelled(queries=16, keys=2048, width=31), "steps"),
        (Spelled(queries=17, keys=2048, width=31), "library"),
        (Spelled(queries=16, keys=2048, width=32), "library"),
        (Spelled((ROWS_HIDDEN,), (200,) * 4, queries=1, keys=2048, width=16), "library"),
    ],
    ids=str,
)
def test_each_call_goes_the_quicker_way(capfd, case, way):
    assert compare_logged(capfd, case, Graph()) == way


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (Spelled(queries=12, keys=129, width=8), ""),
        (Spelled(queries=13, keys=129, width=8), ""),
        (Spelled(queries=12, keys=128, width=8), ""),
        (Spelled(queries=12, keys=129, width=9), ""),
        (Spelled(queries=13, keys=128, width=256), "wide heads"),
        (Spelled(queries=13, keys=128, width=256, layout="tokens"), ""),
        (Spelled(queries=12, keys=128, width=256), ""),
        (Spelled(queries=13, keys=129, width=256), ""),
        (Spelled(queries=13, keys=128, width=255), ""),
        (Spelled(heads=1, queries=13, keys=1024, width=512, layout="tokens"), "wide heads"),
        (Spelled(heads=1, queries=13, keys=1025, width=512), ""),
        (Spelled((Term("Add", "keys", -1e4),), heads=1, queries=13, width=512), ""),
    ],
    ids=str,
)
def test_a_shape_that_is_declared_slow_is_left_to_the_runtime(case, reason):
    declared, open_ended = Graph(), Graph()
    declared.declares_shapes = True
    open_ended.compare(case.build(open_ended))
    if reason:
        assert reason in declared.left_because(case.build(declared))
    else:
        declared.compare(case.build(declared))


def test_constant_values_are_left_to_the_runtime():
    graph = Graph()
    weights = graph.Softmax(graph.MatMul(*(graph.input(graph.normal(2, 8, 8)) for _ in "qk")))
    assert "values are weights" in graph.left_because(graph.MatMul(weights, graph.normal(8, 8)))


@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("shared", [(3, 1), (1, 1), (1, 4)], ids=str)
@pytest.mark.parametrize(
    "rows", [(3, 4, -1), (3, 1, 1), (1, 4, 1), (1, 1, -1), (3, 1, -1)], ids=str
)
def test_rows_that_share_their_keys_keep_their_own_masks(capfd, queries, shared, rows):
    graph = Graph()
    shapes = (3, 4, queries, 16), (*shared, 16, 20), (*shared, 20, 16)
    q, k, v = (graph.input(graph.normal(*shape)) for shape in shapes)
    bias = graph.input(graph.normal(*(queries if each < 0 else each for each in rows), 20))
    graph.compare(graph.MatMul(graph.Softmax(graph.Add(graph.MatMul(q, k), bias)), v), log_level=0)
    assert "pairs, by steps" in capfd.readouterr().err


@pytest.mark.parametrize("terms", [(), (Term("Add", "keys", -1e4),)], ids=["plain", "padded"])
@pytest.mark.parametrize(
    ("precision", "least", "most"), [("", 0, 2e-6), ("half", 4e-6, 1e-3), ("fast", 4e-6, 1e-2)]
)
def test_the_environment_chooses_the_precision(monkeypatch, terms, precision, least, most):
    if lowtri.info()["isa"] not in ("avx2", "avxvnni", "avx512", "avx512vnni", "avx512bf16"):
        pytest.skip("this CPU has no int16 products")
    graph = Graph()
    model = graph.model(Spelled(terms, (500,), 2, 512, 512).build(graph))
    (exact,) = compare(model, graph.feeds).outputs
    monkeypatch.setenv("LOWTRI_PRECISION", precision)
    (found,) = serve(model, graph.feeds).outputs
    assert least <= np.linalg.norm(found - exact) / np.linalg.norm(exact) <= most


@pytest.mark.parametrize("operand", ["k", "v"])
def test_nan_under_minus_infinity_does_not_reach_a_short_row(operand):
    graph = Graph()
    case = Spelled((Term("Add", "keys", -np.inf),), (3,), queries=5, keys=5)
    model = graph.model(case.build(graph))
    (clean,) = compare(model, graph.feeds).outputs
    graph.feeds[{"v": "input1", "k": "input2"}[operand]][:, :, 3:] = np.nan
    np.testing.assert_allclose(serve(model, graph.feeds).outputs[0], clean, rtol=0, atol=2e-5)
