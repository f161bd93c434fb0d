"""Session options that bear on a provider, and the warnings that a session gets."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from graphs import Graph, options, stock_session

from lowtri.onnxruntime import InferenceSession, register, report

CPU = "CPUExecutionProvider"


def attention(graph, dtype=np.float32):
    q, k, v = (graph.input(graph.normal(2, 4, 8, 8, dtype=dtype)) for _ in range(3))
    return graph.MatMul(graph.Softmax(graph.MatMul(q, k)), v)


@pytest.fixture
def case():
    graph = Graph()
    return graph.model(attention(graph)), graph.feeds


def check(session, model, feeds):
    expected = stock_session(model).run(None, feeds)
    np.testing.assert_allclose(session.run(None, feeds), expected, atol=1e-5)


def registered(model, chosen):
    return onnxruntime.InferenceSession(model, chosen, [register(), CPU], enable_fallback=0)


WAYS_IN = pytest.mark.parametrize("create", [InferenceSession, registered])


@pytest.fixture
def said(capfd):
    """Returns lowtri's warnings so far, whether Python gave them or the runtime's log."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lambda: [
            line
            for line in [
                *(str(each.message) for each in caught),
                *capfd.readouterr().err.splitlines(),
            ]
            if "lowtri: " in line
        ]


@pytest.mark.parametrize("name", ["saved.onnx", "saved.ort"])
def test_the_optimised_model_is_saved_for_the_stock_runtime(case, tmp_path, name):
    shared, path = options(), str(tmp_path / name)
    shared.optimized_model_filepath = path
    with ThreadPoolExecutor(3) as pool:
        sessions = list(pool.map(lambda _: InferenceSession(case[0], shared), range(6)))
    assert shared.optimized_model_filepath == path
    for session in sessions:
        assert report(session)[0]["taken"]
        check(session, *case)
    check(stock_session(path), *case)


@WAYS_IN
@pytest.mark.parametrize("key", ["ep.context_enable", "session.disable_model_compile"])
def test_an_option_against_fusing_leaves_the_model_to_the_runtime(
    case, tmp_path, said, create, key
):
    chosen = options(log_level=2)
    chosen.add_session_config_entry(key, "1")
    chosen.add_session_config_entry("ep.context_file_path", str(tmp_path / "context.onnx"))
    check(create(case[0], chosen), *case)
    (line,) = said()
    assert f"the session sets {key}. Run the model in a session without" in line


@pytest.mark.parametrize("mode", "012")
def test_a_weightless_session(case, mode):
    chosen = options()
    chosen.add_session_config_entry("ep.enable_weightless_mode", mode)
    session = InferenceSession(case[0], chosen)
    assert report(session)[0]["taken"]
    check(session, *case)


def test_the_model_compiler_writes_a_model_for_the_stock_runtime(case, tmp_path):
    chosen = options()
    chosen.add_provider(register(), {})
    onnxruntime.ModelCompiler(chosen, case[0]).compile_to_file(str(tmp_path / "compiled.onnx"))
    check(stock_session(tmp_path / "compiled.onnx"), *case)


@WAYS_IN
@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda graph: attention(graph, np.float64), "it is not in float32. Export"),
        (lambda graph: graph.Relu(graph.input(graph.normal(3))), "no Softmax or attention node"),
    ],
    ids=["float64", "none"],
)
def test_a_session_in_which_nothing_is_taken_gets_one_warning(said, create, build, cause):
    graph = Graph()
    model = graph.model(build(graph))
    session = create(model, options(log_level=2))
    for _ in range(2):
        check(session, model, graph.feeds)
    (line,) = said()
    assert "no attention was taken" in line and cause in line


def test_lowtri_after_the_cpus_provider_gets_a_warning_unless_quiet(case, said):
    for own in ({}, {"quiet": "1"}):
        providers = [CPU, (register(), own)]
        check(onnxruntime.InferenceSession(case[0], options(log_level=2), providers), *case)
    (line,) = said()
    assert "List lowtri before that provider" in line


@WAYS_IN
def test_one_node_taken_is_enough_for_silence(said, create):
    graph = Graph()
    model = graph.model(graph.Softmax(graph.Relu(attention(graph))))
    check(create(model, options(log_level=2)), model, graph.feeds)
    assert said() == []


def test_a_rejected_profile_gets_one_warning(case, tmp_path, monkeypatch, said):
    path = tmp_path / "profile.json"
    path.write_text("{")
    monkeypatch.setenv("LOWTRI_PROFILE", str(path))
    for create in (InferenceSession, registered):
        check(create(case[0], options(log_level=2)), *case)
    (line,) = said()
    assert f"{path} is rejected" in line and "ends too soon" in line and "lowtri-tune" in line


def test_a_recording_that_is_lost_gets_one_warning(case, tmp_path, monkeypatch, said):
    path = tmp_path / "calls.json"
    monkeypatch.setenv("LOWTRI_RECORD", str(path))
    sessions = [InferenceSession(case[0]) for _ in range(2)]
    path.write_text("notes")
    while sessions:
        check(sessions.pop(), *case)
    (line,) = said()
    assert f"not saved to {path}" in line and "LOWTRI_RECORD" in line
