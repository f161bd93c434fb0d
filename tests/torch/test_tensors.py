"""lowtri.attention and its companions on torch tensors, and on the arrays of ml_dtypes."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch

import lowtri


@pytest.fixture
def qkv():
    torch.manual_seed(0)
    return torch.randn(3, 2, 70, 4, 32).transpose(2, 3)


def exactly(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(
        q.double(), k.double(), v.double(), is_causal=True
    )


@pytest.mark.parametrize(
    ("dtype", "bound"), [(torch.float32, 2e-6), (torch.float16, 5e-4), (torch.bfloat16, 5e-3)]
)
@pytest.mark.parametrize("kv_dtype", [None, torch.float8_e4m3fn])
def test_tensors_in_give_tensors_out(qkv, dtype, kv_dtype, bound):
    q, (k, v) = qkv[0].to(dtype), qkv[1:].to(kv_dtype or dtype)
    out, lse = lowtri.attention(q, k, v, causal=True, return_lse=True)
    assert (out.dtype, lse.dtype) == (dtype, torch.float32)
    expected = exactly(q, k, v)
    assert (out - expected).norm() <= bound * expected.norm()
    assert torch.equal(lowtri.merge([(out, lse)]), out)


def test_rules_may_be_tensors_and_kinds_may_mix(qkv):
    rules = {
        "visible": torch.rand(70, 70) < 0.5,
        "bias": torch.randn(4, 1, 70).bfloat16(),
        "cache_lens": torch.tensor([50, 70]),
        "sinks": torch.randn(4).bfloat16(),
        "scale": torch.tensor(0.25),
    }
    plain = {name: (x.float() if x.is_floating_point() else x).numpy() for name, x in rules.items()}
    q, k, v = qkv
    expected = lowtri.attention(*qkv.numpy(), **plain)
    np.testing.assert_allclose(lowtri.attention(q, k.numpy(), v, **rules), expected, atol=1e-6)
    assert isinstance(lowtri.attention(q.numpy(), k, v, **rules), np.ndarray)
    assert isinstance(lowtri.weights(q, k, **rules), torch.Tensor)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn"])
def test_conversions_agree_with_pytorch_and_ml_dtypes(qkv, name):
    q, k, v = qkv
    cache = torch.empty(k.shape, dtype=getattr(torch, name))
    lowtri.cache_append(cache, None, k, None, cache_lens=70)
    assert torch.equal(cache.float(), k.to(cache.dtype).float())
    array = k.numpy().astype(getattr(ml_dtypes, name))
    assert torch.equal(lowtri.attention(q, array, v), lowtri.attention(q, cache, v))


# gguf cannot write iq4_nl. tests/llama.cpp compares that with ggml itself.
@pytest.mark.parametrize("name", ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1"])
def test_blocks_are_written_as_gguf_writes_them(qkv, name):
    gguf = pytest.importorskip("gguf")
    values, kind = qkv[0].contiguous().numpy(), gguf.GGMLQuantizationType[name.upper()]
    theirs = gguf.quantize(values, kind)
    assert lowtri.convert(values, getattr(lowtri, name)).tobytes() == theirs.tobytes()


@pytest.mark.parametrize("name", ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl"])
@pytest.mark.parametrize("isa", lowtri.info()["usable_isas"])
def test_any_block_is_read_as_gguf_reads_it(name, isa):
    gguf = pytest.importorskip("gguf")
    dtype, rng = getattr(lowtri, name), np.random.default_rng(0)
    context = lowtri.Context(isa=isa)
    raw = rng.integers(0, 256, (500, 1, 1, 3 * dtype.itemsize), np.uint8)
    raw[..., 1 :: dtype.itemsize] &= 0xBF  # a finite scale, and minimum
    raw[..., 3 :: dtype.itemsize] &= 0xBF
    theirs = gguf.dequantize(raw, gguf.GGMLQuantizationType[name.upper()])
    assert np.array_equal(lowtri.convert(raw.view(dtype), np.float32), theirs)
    for rows in (1, 20, 200):  # over one key, each algorithm gives the value back
        q, k = np.ones((500, 1, rows, 4), np.float32), np.ones((500, 1, 1, 4), np.float32)
        with context:
            out = lowtri.attention(q, k, raw.view(dtype))
        assert np.array_equal(out, np.broadcast_to(theirs, out.shape))


def test_out_is_written_in_place_and_stays_an_ordinary_tensor(qkv):
    out = torch.zeros(qkv.shape[1:])
    saved = (torch.ones((), requires_grad=True) * out).sum()
    assert lowtri.attention(*qkv, out=out) is out
    assert torch.equal(out, lowtri.attention(*qkv))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.backward()
    out.resize_(10**6)


def test_tensors_that_cannot_be_served_are_named(qkv):
    q, k, v = qkv
    learned = torch.zeros(70, requires_grad=True)
    for bias, error, message in (
        (learned, ValueError, "bias requires grad"),
        (torch.zeros(70, device="meta"), ValueError, "bias is on meta"),
        (torch.zeros(70).to_sparse(), TypeError, "bias must be a plain dense"),
        (torch.zeros(70, dtype=torch.complex64), TypeError, "bias has the unsupported type"),
    ):
        with pytest.raises(error, match=message):
            lowtri.attention(q, k, v, bias=bias)
    with torch.no_grad():
        torch.testing.assert_close(lowtri.attention(q, k, v, bias=learned), lowtri.attention(*qkv))


def test_calls_run_on_pytorchs_threads():
    source = """
import os, torch, lowtri
q = torch.ones(1, 8, 512, 64)
lowtri.info()
torch.set_num_threads(3)
torch.ones(10**7).sum()
threads = sorted(os.listdir("/proc/self/task"))
out = lowtri.attention(q, q, q)
assert sorted(os.listdir("/proc/self/task")) == threads, "lowtri started threads"

torch.set_num_threads(5)
before = len(os.listdir("/proc/self/task"))
assert torch.equal(lowtri.attention(q, q, q), out)
assert lowtri._tensors.torch_symbol("GOMP_parallel")
assert len(os.listdir("/proc/self/task")) > before, "PyTorch's team was not called on"
"""
    subprocess.run([sys.executable, "-c", source], check=True, timeout=300)
