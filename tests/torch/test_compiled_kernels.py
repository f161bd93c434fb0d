"""Under activate(), the usual call meets no Python, and a small one goes straight back."""

import contextlib
import functools
import random
import sys

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

import lowtri
from lowtri.torch import activate, stats
from lowtri.torch._activation import unregister

torch.manual_seed(0)
Q, K, V, D_OUT = torch.randn(4, 2, 4, 20, 16)
SOME = torch.rand(2, 1, 20, 20) < 0.6
SOME[0, 0, 3] = False
FUSED = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu


@contextlib.contextmanager
def without_lowtris_python():
    files = set()
    sys.setprofile(lambda frame, event, _: event == "call" and files.add(frame.f_code.co_filename))
    try:
        yield
    finally:
        sys.setprofile(None)
    assert not [name for name in files if name.startswith(lowtri.__path__[0])]


def trained(call, *inputs):
    torch.manual_seed(1)
    leaves = [each.clone().requires_grad_() for each in inputs]
    out = call(*leaves)
    return out, *torch.autograd.grad(out, leaves, torch.randn_like(out))


def by_token(tensor):
    return tensor.transpose(1, 2).contiguous().transpose(1, 2)


CALLS = {
    "plain": sdpa,
    "keywords": lambda q, k, v: sdpa(value=v, query=q, key=k, is_causal=True, scale=1, dropout_p=0),
    "boolean mask": lambda q, k, v: sdpa(q, k, v, SOME),
    "additive mask": lambda q, k, v: sdpa(q, k, v, attn_mask=Q[0, 0, :, :1].expand(20, 20)),
    "grouped": lambda q, k, v: sdpa(by_token(q), k[:, :2], v[:, :2], enable_gqa=True),
    "the op": torch.ops.aten.scaled_dot_product_attention.default,
    "the fused op": lambda q, k, v: FUSED(q, k, v, is_causal=True)[0],
    "the gradient of a sum": lambda q, k, v: sdpa(q, k, v).sum(),
}


@pytest.mark.parametrize("name", CALLS)
def test_both_passes_meet_no_python(name):
    expected = trained(CALLS[name], Q, K, V)
    with activate(), without_lowtris_python():
        found = trained(CALLS[name], Q, K, V)
        for mode in (torch.enable_grad, torch.no_grad, torch.inference_mode):
            with mode():
                torch.testing.assert_close(CALLS[name](Q, K, V), expected[0])
    assert stats() == {"served": 5, "handed_back": {}}
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-5)


def test_autocast_meets_no_python():
    with torch.autocast("cpu", torch.bfloat16):
        expected = trained(sdpa, Q, K, V)
        with activate(), without_lowtris_python():
            found = trained(sdpa, Q, K, V)
    assert stats() == {"served": 2, "handed_back": {}}
    torch.testing.assert_close(found, expected, atol=3e-2, rtol=3e-2)


def test_while_it_is_off_a_call_is_pytorchs_with_no_python():
    with activate():
        unregister()
    expected = trained(sdpa, Q, K, V)
    with activate():
        pass
    with without_lowtris_python():
        torch.testing.assert_close(trained(sdpa, Q, K, V), expected, atol=0, rtol=0)
    assert stats() == {"served": 0, "handed_back": {}}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda q, k, v: sdpa(q[:, :, :1], k, v), (4, 8, 200, 16)),
        (lambda q, k, v: FUSED(q[:, :, :1], k, v)[0], (4, 8, 200, 16)),
        (sdpa, (3, 12, 16)),
        (sdpa, (2, 2, 3, 12, 16)),
        (lambda q, k, v: sdpa(q, k, v, dropout_p=0.1), (1, 12, 12, 64)),
        (lambda q, k, v: sdpa(q, k, v, q[..., :49]), (1, 3, 49, 64)),
    ],
    ids=[
        "one narrow row",
        "the same, fused op",
        "three axes",
        "five axes",
        "dropout",
        "learned bias",
    ],
)
def test_a_small_call_goes_back_with_no_python_and_no_warning(call, shape):
    inputs = torch.randn(3, *shape)
    expected = trained(call, *inputs)
    with activate(), without_lowtris_python():
        found = trained(call, *inputs)
    assert stats() == {"served": 0, "handed_back": {"small": 1}}
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    "call",
    [
        lambda q, k, v: sdpa(q[0], k[0], v[0], is_causal=True),
        lambda q, k, v: sdpa(q, k, v[..., :5]),
        lambda q, k, v: sdpa(q, k, v, dropout_p=1e-12),
        lambda q, k, v: sdpa(q, k, v, q[..., :1] * k[..., :1].mT),
    ],
    ids=["three axes", "value width", "dropout", "learned bias"],
)
def test_a_large_call_is_served_where_pytorch_has_no_fused_kernel(call):
    def summed(*inputs):
        return call(*inputs).square().sum().sqrt()

    inputs = torch.randn(3, 1, 4, 256, 8)
    expected = torch.autograd.functional.jacobian(summed, tuple(inputs))
    with activate():
        found = torch.autograd.functional.jacobian(summed, tuple(inputs))
    assert stats() == {"served": 2, "handed_back": {}}
    torch.testing.assert_close(found, expected)


def test_pytorch_differentiates_a_few_rows_from_lowtris_results():
    inputs, seen = (Q[:, :, :3], *torch.randn(2, 2, 4, 100, 16)), torch.rand(3, 100) < 0.5
    seen[1] = False
    expected = trained(lambda *x: sdpa(*x, seen), *inputs)
    with activate():
        torch.testing.assert_close(trained(lambda *x: sdpa(*x, seen), *inputs), expected)
    assert stats() == {"served": 1, "handed_back": {"small": 1}}


@pytest.mark.parametrize("seed", range(60))
def test_very_short_sequences_against_float64(seed):
    """Only the fast path serves a backward pass of so few rows."""
    choice = random.Random(seed)
    torch.manual_seed(seed)
    dtype, bound = choice.choice(
        [(torch.float32, 2e-6), (torch.half, 1e-3), (torch.bfloat16, 8e-3)]
    )
    batch, width = choice.choice([1, 3, 700]), choice.choice([1, 7, 16, 44])
    (queries, group), keys = choice.choice([(1, 1), (3, 1), (1, 2)]), choice.randint(1, 5)
    q, d_out = torch.randn(2, batch, 2 * group, queries, width).to(dtype)
    k, v = torch.randn(2, batch, keys, 2, width).to(dtype).transpose(2, 3)
    seen = torch.rand(batch, 1, queries, keys) < 0.7
    bias = torch.randn(seen.shape).to(dtype)
    options = choice.choice(
        [
            {"is_causal": True},
            {"scale": -0.3},
            {"attn_mask": seen},
            {"attn_mask": bias.masked_fill(~seen, -torch.inf)},
            {"attn_mask": bias[..., :1]},
        ]
    )

    def results(*inputs):
        mask = options.get("attn_mask")
        mask = mask.to(inputs[0].dtype) if mask is not None and mask.is_floating_point() else mask
        attend = functools.partial(sdpa, enable_gqa=True, **options | {"attn_mask": mask})
        leaves = [each.detach().requires_grad_() for each in inputs]
        out = attend(*leaves)
        return attend(*inputs), out, *torch.autograd.grad(out, leaves, d_out.to(out.dtype))

    with sdpa_kernel(SDPBackend.MATH):
        expected = results(q.double(), k.double(), v.double())
    with activate():
        found = results(q, k, v)
    assert stats() == {"served": 3, "handed_back": {}}
    for ours, exact in zip(found, expected, strict=True):
        assert (ours - exact).norm() <= bound * (exact.norm() + 0.1 * exact.numel() ** 0.5)


def test_in_a_very_short_sequence_nan_reaches_only_the_rows_that_see_it():
    q, k, v = (each[:, :, :3].clone() for each in (Q, K, V))
    k[:, :, 2] = v[:, :, 2] = torch.nan
    with activate():
        out = sdpa(q, k, v, torch.ones(3, 3, dtype=torch.bool).tril())
    assert out[:, :, :2].isfinite().all() and out[:, :, 2].isnan().all()


@pytest.mark.parametrize("forward_is_on", [False, True])
def test_the_backward_pass_takes_the_kernel_of_its_forward_pass(forward_is_on):
    q = Q.clone().requires_grad_()
    with activate() if forward_is_on else contextlib.nullcontext():
        out = sdpa(q, K, V)
    with contextlib.nullcontext() if forward_is_on else activate():
        out.backward(D_OUT)
    assert stats()["served"] == 2 * forward_is_on


def test_the_lse_is_pytorchs():
    mask = torch.zeros(SOME.shape).masked_fill(~SOME, -torch.inf)
    expected = FUSED(by_token(Q), K, V, attn_mask=mask)
    with activate():
        found = FUSED(by_token(Q), K, V, attn_mask=mask)
    assert stats()["served"] == 1
    torch.testing.assert_close(found, expected, check_stride=True)


def test_a_refusal_by_pytorchs_kernel_is_raised():
    with activate(), pytest.raises(RuntimeError, match=r"dropout|fused attention failed"):
        FUSED(Q, K, V, dropout_p=0.5)


@pytest.mark.parametrize(
    "call",
    [
        lambda: sdpa(Q, K),
        lambda: sdpa(Q, K, V, None, 0.0, False, 0.5),
        lambda: sdpa(Q, K, V, key=K),
        lambda: sdpa(Q, K, V, causal=True),
        lambda: sdpa(Q, K, V, is_causal=1),
        lambda: sdpa(Q, K, V, dropout_p=None),
        lambda: sdpa(Q.numpy(), K, V),
    ],
)
def test_wrong_arguments_get_pytorchs_error(call):
    with activate(), pytest.raises(TypeError, match="scaled_dot_product_attention"):
        call()


def test_the_function_stays_the_same_key_of_a_dict():
    with activate():
        unregister()
    table = {sdpa: "found"}
    with activate():
        assert table[torch.nn.functional.scaled_dot_product_attention] == "found"


def test_calls_keep_no_tensor_alive():
    q, mask = Q.clone().requires_grad_(), torch.zeros(20, 20)
    with activate():
        before = [(sys.getrefcount(x), x._use_count()) for x in (q, K, mask)]
        for scale in (None, 0.5, torch.inf):
            torch.autograd.grad(sdpa(q, K, V, attn_mask=mask, scale=scale), q, D_OUT)
            sdpa(K, K, V, attn_mask=mask, scale=scale)
        assert [(sys.getrefcount(x), x._use_count()) for x in (q, K, mask)] == before


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(("queries", "keys"), [(20, 20), (2, 2), (1, 500)])
def test_a_second_derivative(queries, keys, batched):
    (x, k), seeds = torch.randn(2, 2, 4, keys, 16), torch.randn(2, 2, 4, queries, 16)

    def penalty_gradient():
        q = x.clone().requires_grad_()
        out = sdpa(q[:, :, :queries], k, q, is_causal=queries > 1, scale=0.2)
        (first,) = torch.autograd.grad(
            out, q, seeds if batched else seeds[0], create_graph=True, is_grads_batched=batched
        )
        return torch.autograd.grad((first * out).square().sum(), q)

    with sdpa_kernel(SDPBackend.MATH):
        expected = penalty_gradient()
    with activate():
        torch.testing.assert_close(penalty_gradient(), expected, atol=2e-3, rtol=1e-3)
    assert stats()["handed_back"]["second derivative"] == 1
