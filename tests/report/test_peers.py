"""The Python side of the benchmarks: the descriptor, the float64 check, and --against."""

import importlib
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench" / "peers")
    return importlib.import_module


def test_the_descriptor_has_the_arrays_extents_and_strides(load):
    q, k = np.zeros((2, 4, 6, 8), np.float32), np.zeros((2, 9, 2, 8), np.float16).swapaxes(1, 2)
    call = load("data").describe(q, k, k, causal=True, bias=None)
    assert (call.batch, call.heads, call.kv_heads, call.queries, call.keys) == (2, 4, 2, 6, 9)
    assert (call.k.head_stride, call.k.token_stride, call.causal) == (16, 32, 1)
    assert not call.bias.data


def test_the_answer_follows_masks_biases_and_strides(load):
    rng = np.random.default_rng(0)
    q = rng.standard_normal((1, 4, 6, 8), np.float32)
    k, v = rng.standard_normal((2, 1, 9, 2, 8), np.float32).swapaxes(2, 3)
    seen, bias = np.tri(6, 9, dtype=bool), 1000 + rng.standard_normal(9, np.float32)
    scores = q.astype(float) @ k.repeat(2, 1).swapaxes(2, 3) / np.sqrt(8)
    weights = np.exp(3 * np.tanh(scores / 3) + bias - 1000) * seen
    expected = weights @ v.repeat(2, 1) / weights.sum(-1, keepdims=True)
    answer = load("answer").Answer(q, k, v, seen, bias=bias, softcap=3)
    assert answer.error(expected) < 1e-11
    assert answer.error(expected[:, ::-1]) > 0.1


def test_against_tells_equal_bits_from_different_ones(load, tmp_path, monkeypatch):
    builds, against = load("builds"), load("section_against")
    library = ROOT / "build" / builds.LIBRARY
    monkeypatch.delenv("LOWTRI_ISA", raising=False)
    ours = builds.Build("ours", library)
    same = builds.Build("copy", shutil.copy(library, tmp_path))
    monkeypatch.setenv("LOWTRI_ISA", "portable")
    other = builds.Build("portable", library)
    if load("native").text(ours.info.isa) == "portable":
        pytest.skip("this CPU has one tier")
    call = load("calls").Call(load("native").suite()["dec-qwen"], "f32")
    for theirs, bits in ((same, "equal"), (other, "differ")):
        assert against.measure(call, theirs, ours, 0, effort=0.01).bits == bits


@pytest.mark.skipif(not shutil.which("git"), reason="there is no git")
def test_a_bad_revision_is_named(load):
    with pytest.raises(RuntimeError, match="'no-such-branch', which is no commit"):
        load("builds").resolve("no-such-branch")


def test_the_suite_and_the_precisions_come_from_the_c_lists(load):
    native = load("native")
    rows, shape = native.suite(), native.Shape
    assert rows["window"] == shape(8, 4, 256, 4096, 4096, window=1024)
    assert rows["dec-mla"] == shape(16, 1, 576, 1, 4096, latent_width=512)
    assert rows["minilm-32"] == shape(12, 12, 32, 32, 32, batch=32, causal=False, token_major=True)
    assert rows["t5-bias"] == shape(8, 8, 64, 512, 512, batch=4, causal=False, biased=True)
    assert rows["t5-bias"].causal is False
    call = partial(load("calls").Call, shape(1, 1, 32, 16, 16))
    bounds = [call(precision=name).error_bound for name in ("default", "fast", "f32", "half")]
    assert bounds == [2e-6, 1e-2, 2e-6, 1e-3]
