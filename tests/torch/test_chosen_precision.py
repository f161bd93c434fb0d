"""activate(precision=), and a backward pass at the precision of its forward pass."""

import contextlib
import functools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.checkpoint import checkpoint

import lowtri
from lowtri.flash_attn import flash_attn_func
from lowtri.torch import activate, attention, deactivate
from lowtri.torch import scaled_dot_product_attention as drop_in

torch.manual_seed(0)
Q, K, V, D_OUT = torch.randn(4, 1, 2, 128, 64)
BOUNDS = torch.tensor([0, 128], dtype=torch.int32)


@functools.cache
def at(precision):
    out, lse = lowtri.attention(Q, K, V, precision=precision, return_lse=True)
    return out, lowtri.backward(Q, K, V, out, lse, D_OUT, precision=precision).q


pytestmark = pytest.mark.skipif(
    torch.equal(at("half")[1], at("f32")[1]), reason="this CPU has no int16 products"
)


@functools.cache
def context(precision):
    return lowtri.Context(precision=precision)


def flash(q, k, v):
    return flash_attn_func(*(x.transpose(1, 2) for x in (q, k, v))).transpose(1, 2)


def varlen(q, k, v):
    packed = (x[0].transpose(0, 1) for x in (q, k, v))
    return varlen_attn(*packed, BOUNDS, BOUNDS, 128, 128).transpose(0, 1)[None]


def flash_op(q, k, v):
    inputs = (x.transpose(1, 2) for x in (q, k, v))
    results = torch.ops.aten._flash_attention_forward(
        *inputs, None, None, 128, 128, 0, False, False
    )
    return results[0].transpose(1, 2)


def copying_what_is_saved(layer):
    def run(q):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda saved: saved):
            return layer(q)

    return run


def compiled(layer):
    torch.compiler.reset()
    return torch.compile(layer, backend="aot_eager", fullgraph=True)


ROUTES = {
    "activated": sdpa,
    "varlen_attn": varlen,
    "its op": flash_op,
    "drop-in": drop_in,
    "attention": attention,
    "op": torch.ops.lowtri.attention,
    "flash_attn": flash,
}
WRAPS = {
    "eager": lambda layer: layer,
    "reentrant": lambda layer: functools.partial(checkpoint, layer, use_reentrant=True),
    "not reentrant": lambda layer: functools.partial(checkpoint, layer, use_reentrant=False),
    "hooks": copying_what_is_saved,
    "compiled": compiled,
}


@contextlib.contextmanager
def in_a_context(precision):
    with context(precision), activate():
        yield


@contextlib.contextmanager
def in_an_activation(precision):
    with activate(precision=precision):
        yield


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize("route", ROUTES)
def test_a_backward_pass_has_the_precision_of_its_forward_pass(route, wrap):
    layer = WRAPS[wrap](lambda q: ROUTES[route](q, K, V))
    for choose in (in_a_context, in_an_activation):
        for first, later in (("half", contextlib.nullcontext()), (None, choose("half"))):
            q = Q.clone().requires_grad_()
            with choose(first):
                out = layer(q)
            with later:
                out.backward(D_OUT)
            torch.testing.assert_close((out, q.grad), at(first), atol=0, rtol=0)


def test_one_checkpoint_may_hold_two_precisions():
    def layer(q):
        with context("half"):
            q = drop_in(q, K, V)
        return drop_in(q, K, V)

    def gradient(run):
        q = Q.clone().requires_grad_()
        run(q).backward(D_OUT)
        return q.grad

    for name in ("reentrant", "not reentrant"):
        assert torch.equal(gradient(WRAPS[name](layer)), gradient(layer))


def is_at(precision):
    return torch.equal(sdpa(Q, K, V), at(precision)[0])


def test_the_innermost_choice_wins():
    activate(precision="half")
    try:
        assert is_at("half")
        with activate():
            assert is_at("half")
        with activate(precision="default"):
            assert is_at("f32")
        with context("f32"):
            assert is_at("f32")
        with lowtri.Context(threads=3):
            assert is_at("half") and lowtri.info()["threads"] == 3
        assert torch.equal(attention(Q, K, V, precision="f32"), at("f32")[0])
    finally:
        deactivate()
    assert lowtri.info()["precision"] == "default"


def test_each_threads_block_keeps_its_own_precision():
    all_inside = threading.Barrier(3, timeout=60)

    def handle(precision):
        with activate(precision=precision):
            all_inside.wait()
            is_right = is_at(precision)
            all_inside.wait()
        return is_right

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(handle, ["half", None, "f32"]))
        with activate(precision="half"):
            assert pool.submit(is_at, "half").result()


@pytest.mark.parametrize("precision", ["f16", 16, ["half"]])
def test_a_bad_precision_is_named_and_switches_nothing_on(precision):
    with pytest.raises(ValueError, match=r"precision is .*'half'"):
        activate(precision=precision)
    sdpa(Q, K, V)
    assert lowtri.torch.stats()["served"] == 0
