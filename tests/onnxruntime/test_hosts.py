"""The ways in: from Python, from C, and from what gets installed."""

import json
import os
import re
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from graphs import Graph, options, stock_session

import lowtri.onnxruntime
from lowtri.onnxruntime import InferenceSession, register, report

ROOT = Path(__file__).resolve().parents[2]
CPU = "CPUExecutionProvider"


@pytest.fixture
def case():
    """One attention and one Softmax that is not."""
    graph = Graph()
    q, k, v = (graph.input(graph.normal(2, 4, 64, 64)) for _ in range(3))
    scores = graph.Add(graph.MatMul(q, k, name="product"), graph.normal(64), name="bias")
    out = graph.MatMul(graph.Softmax(scores, name="weights"), v, name="values")
    return graph.model(graph.Softmax(graph.Relu(out), name="classes")), graph.feeds


def run(*command, **settings):
    done = subprocess.run(command, text=True, capture_output=True, **settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def test_the_report_says_what_was_taken_and_why_not(case, capfd):
    session = InferenceSession(case[0])
    assert type(session) is onnxruntime.InferenceSession
    assert capfd.readouterr() == ("", "")
    taken, left = report(session)
    assert taken == {
        "node": "weights",
        "operator": "Softmax",
        "taken": True,
        "reason": "",
        "fused": ["weights", "bias", "product", "values"],
    }
    assert (left["node"], left["taken"], left["fused"]) == ("classes", False, [])

    onnxruntime.set_default_logger_severity(1)
    try:
        InferenceSession(case[0])
    finally:
        onnxruntime.set_default_logger_severity(2)
    assert f"lowtri leaves Softmax 'classes': {left['reason']}" in capfd.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [
        {"providers": [CPU]},
        {"providers": [(CPU, {})]},
        {"providers": (CPU,), "provider_options": [{}]},
        {"providers": ["lowtri"]},
        {"providers": [CPU, ("lowtri", {})]},
        {"providers": [CPU, "lowtri", "lowtri"], "provider_options": [{}, {}, {}]},
        {"providers": [], "disabled_optimizers": ["ConstantFolding"]},
    ],
    ids=str,
)
def test_it_takes_the_arguments_of_the_runtime(case, tmp_path, arguments):
    path = tmp_path / "modèle 1.onnx"
    path.write_bytes(case[0])
    session = InferenceSession(path, **arguments)
    assert session.get_providers() == ["lowtri", CPU] and report(session)[0]["taken"]


def test_the_available_providers_may_hold_lowtri(case, tmp_path):
    register()
    assert report(InferenceSession(case[0], None, onnxruntime.get_available_providers()))[0][
        "taken"
    ]
    path = tmp_path / "report.json"
    session = InferenceSession(case[0], None, [CPU, ("lowtri", {"report": path})])
    assert json.loads(path.read_text())["nodes"] == report(session)


def test_the_callers_options_are_left_as_they_were(case):
    shared = options()
    InferenceSession(case[0], shared)
    assert report(InferenceSession(case[0], shared))[0]["taken"]
    assert onnxruntime.InferenceSession(case[0], shared, [CPU]).get_providers() == [CPU]
    assert (
        onnxruntime.InferenceSession(case[0], shared, [register(), CPU]).get_providers()[0]
        == "lowtri"
    )


def test_providers_are_never_dropped(case):
    chosen = options()
    chosen.add_provider(CPU, {})
    with pytest.warns(RuntimeWarning, match="has providers of its own"):
        assert InferenceSession(case[0], chosen).get_providers() == [CPU]
    with pytest.raises(ValueError, match="as many names"):
        InferenceSession(case[0], None, [CPU], [{}, {}])


def test_a_session_of_ones_own(case, tmp_path):
    path = tmp_path / "report.json"
    assert register() == register() == "lowtri"
    session = onnxruntime.InferenceSession(case[0], providers=[("lowtri", {"report": path}), CPU])
    assert json.loads(path.read_text()) == {
        "version": 1,
        "nodes": report(InferenceSession(case[0])),
    }
    with pytest.raises(ValueError, match="there is no report"):
        report(session)


def test_a_report_that_cannot_be_written(case, tmp_path):
    providers = [(register(), {"report": tmp_path / "absent/report.json"}), CPU]
    with pytest.raises(Exception, match=r"cannot write the report to .*absent"):
        onnxruntime.InferenceSession(case[0], options(log_level=4), providers, enable_fallback=0)


def test_a_session_needs_no_temporary_folder(case, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert report(InferenceSession(case[0]))[0]["taken"]


def test_sessions_that_are_made_at_once_get_their_own_reports():
    def reported_name(name):
        graph = Graph()
        x = graph.input(graph.normal(4, 4))
        model = graph.model(graph.MatMul(graph.Softmax(graph.MatMul(x, x), name=name), x))
        return report(InferenceSession(model, options(threads=1)))[0]["node"]

    names = [f"poids n°{i}" for i in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(reported_name, names)) == names


def test_a_missing_provider_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(lowtri.onnxruntime, "__file__", str(tmp_path / "onnxruntime.py"))
    with pytest.raises(FileNotFoundError, match="provider is missing"):
        lowtri.onnxruntime.library_path()


def test_the_same_bits_on_any_threads_and_in_overlapping_runs(case):
    model, feeds = case
    (expected,) = InferenceSession(model, options(threads=1)).run(None, feeds)
    np.testing.assert_allclose(expected, stock_session(model).run(None, feeds)[0], atol=1e-5)
    session = InferenceSession(model, options(threads=5))
    with ThreadPoolExecutor(4) as pool:
        for (out,) in pool.map(lambda _: session.run(None, feeds), range(40)):
            np.testing.assert_array_equal(out, expected)


def test_it_starts_no_threads(case):
    session = InferenceSession(case[0], options(threads=1))
    before = set(os.listdir("/proc/self/task"))
    session.run(None, case[1])
    assert set(os.listdir("/proc/self/task")) <= before


def mean_of_values(folder):
    """A model without inputs, whose result is 1, 1.5 and 2."""
    graph = Graph(opset=23)
    zeros, values = np.zeros((1, 1, 3, 1), np.float32), np.float32([1, 2, 3]).reshape(1, 1, 3, 1)
    graph.Attention(zeros, zeros, values, is_causal=1)
    graph.nodes[0].output[0] = "out"
    (folder / "model.onnx").write_bytes(graph.model("out"))
    return folder / "model.onnx"


def build_host(source, *compiler):
    headers = Path(os.environ.get("LOWTRI_ONNXRUNTIME_HEADERS", ROOT / ".venv/onnxruntime-headers"))
    include = next(headers.rglob("onnxruntime_c_api.h")).parent
    (runtime,) = Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*")
    (source.parent / "libonnxruntime.so.1").symlink_to(runtime)
    flags = "-Wall", "-Werror", "-isystem", include, f"-Wl,-rpath,{source.parent}"
    run(*compiler, *flags, source, runtime, "-o", source.with_suffix(""))
    return source.with_suffix("")


def test_a_c_host_registers_what_meson_installs(tmp_path):
    run("meson", "install", "-C", ROOT / "build", "--no-rebuild", "--destdir", tmp_path)
    (provider,) = tmp_path.rglob("liblowtri-onnxruntime.so")
    symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", provider)
    assert symbols.split() == ["CreateEpFactories", "ReleaseEpFactory", "lowtri_onnxruntime_listen"]

    host = build_host(Path(shutil.copy(Path(__file__).with_name("host.c"), tmp_path)), "cc")
    printed = run(host, provider, mean_of_values(tmp_path), tmp_path / "report.json")
    assert printed.split() == ["1", "1.5", "2"]
    assert json.loads((tmp_path / "report.json").read_text())["nodes"][0]["taken"]


def test_the_manuals_host_in_cpp(case, tmp_path):
    manual = (ROOT / "docs/reference/onnxruntime.md").read_text()
    (example,) = re.findall(r"```cpp tested\n(.*?)```", manual, re.S)
    (tmp_path / "host.cpp").write_text(example)
    (tmp_path / "model.onnx").write_bytes(case[0])
    host = build_host(tmp_path / "host.cpp", "c++", "-std=c++17")
    run(host, lowtri.onnxruntime.library_path(), "model.onnx", cwd=tmp_path)
    assert json.loads((tmp_path / "report.json").read_text())["nodes"][0]["taken"]


FIRST_USE = """
import sys, onnxruntime, lowtri.onnxruntime as ours
assert ours.library_path().startswith(sys.prefix)
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
session = ours.InferenceSession(sys.argv[1], options)
assert ours.report(session)[0]["taken"]
assert session.run(None, {})[0].ravel().tolist() == [1, 1.5, 2]
print(ours.library_path())
"""


@pytest.mark.heavy
def test_the_wheel_holds_the_provider(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    wheel = run(ROOT / "run", "wheel", "dist")
    run("/usr/bin/python3", "-m", "venv", "env")
    run("env/bin/pip", "install", f"{wheel}[onnxruntime]")
    provider = run("env/bin/python", "-c", FIRST_USE, mean_of_values(tmp_path))
    assert "sleef" not in run("ldd", provider)


@pytest.mark.heavy
def test_pip_builds_the_provider_without_the_runtimes_headers(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.chdir(tmp_path)
    run("/usr/bin/python3", "-m", "venv", "env")
    run("env/bin/pip", "install", f"lowtri[onnxruntime] @ git+file://localhost{ROOT}")
    run("env/bin/python", "-c", FIRST_USE, mean_of_values(tmp_path))
