"""lowtri.torch.scaled_dot_product_attention against PyTorch's own."""

from unittest import mock

import pytest
import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as theirs

import lowtri
from lowtri import _native
from lowtri.torch import scaled_dot_product_attention as ours

torch.manual_seed(0)
SOME = torch.rand(2, 1, 20, 33) < 0.5
SOME[0, 0, 3] = False


def inputs(q=(2, 4), kv=(2, 4), dtype=torch.float32):
    torch.manual_seed(0)
    shapes = (*q, 20, 16), (*kv, 33, 16), (*kv, 33, 24)
    return [torch.randn(shape, dtype=dtype) for shape in shapes]


def served_by_lowtri(function, *arguments, **options):
    with torch.profiler.profile() as profile:
        result = function(*arguments, **options)
    return result, any(event.name == "lowtri::attention" for event in profile.events())


@pytest.mark.parametrize(
    ("q", "kv", "options"),
    [
        ((2, 4), (2, 4), {}),
        ((2, 4), (2, 4), {"is_causal": True, "scale": 0.1}),
        ((2, 4), (2, 4), {"attn_mask": SOME}),
        ((2, 4), (2, 4), {"attn_mask": torch.randn(20, 33).masked_fill(SOME[1, 0], -torch.inf)}),
        ((2, 4), (2, 2), {"enable_gqa": True, "is_causal": True}),
        ((2, 4), (1, 1), {}),
        ((1, 4), (2, 4), {"attn_mask": SOME}),
        ((), (), {"is_causal": True}),
        ((2,), (2,), {"attn_mask": SOME[:, 0]}),
        ((2, 4), (), {}),
        ((3, 2, 4), (1, 2, 4), {"attn_mask": SOME}),
        ((0, 4), (0, 4), {}),
    ],
)
def test_same_meaning(q, kv, options):
    tensors = inputs(q, kv)
    out, served = served_by_lowtri(ours, *tensors, **options)
    assert served
    torch.testing.assert_close(out, theirs(*tensors, **options))
    assert out.is_contiguous()
    assert torch.equal(ours(*tensors, **options), out), (
        "the profiler changes the route, not the bits"
    )


@pytest.mark.parametrize("options", [{}, {"is_causal": True, "scale": 2}])
def test_a_plain_call_goes_straight_to_the_extension(options):
    with mock.patch("lowtri.torch._sdpa.obstacle", side_effect=AssertionError):
        out = ours(*inputs(kv=(2, 2)), **options, enable_gqa=True)
    expected = theirs(*inputs(kv=(2, 2)), **options, enable_gqa=True)
    torch.testing.assert_close(out, expected, atol=1e-4, rtol=1e-4)


def test_what_pytorch_refuses_stays_refused():
    q, k, v = inputs()
    for arguments in ((q, k.half(), v), (q, k.numpy(), v), (q, k, v, SOME[None])):
        with pytest.raises((RuntimeError, TypeError)):
            ours(*arguments)


def test_the_result_is_laid_out_like_the_query():
    q = torch.randn(2, 20, 4, 16).transpose(1, 2)
    assert ours(q, q, q).stride() == q.stride()


def test_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(ours(*inputs()), theirs(*inputs()), atol=2e-2, rtol=2e-2)


@pytest.mark.parametrize(
    ("tensors", "options"),
    [
        (inputs(dtype=torch.float64), {}),
        ([x.requires_grad_() for x in inputs(dtype=torch.float64)], {"dropout_p": 0.5}),
        (inputs(), {"attn_mask": causal_lower_right(20, 33)}),
        ([torch.ones(1, 1, 2, 2000)] * 3, {}),
    ],
    ids=["float64", "training in float64", "CausalBias", "too wide"],
)
def test_the_rest_goes_to_pytorch(tensors, options):
    torch.manual_seed(1)
    out, served = served_by_lowtri(ours, *tensors, **options)
    assert not served
    torch.manual_seed(1)
    expected = theirs(*tensors, **options)
    assert torch.equal(out, expected)
    assert out.requires_grad == expected.requires_grad


def test_grouped_heads_need_enable_gqa():
    with pytest.raises(RuntimeError):
        ours(*inputs(kv=(2, 2)))


@pytest.mark.parametrize("token_major", [False, True])
def test_the_op_is_well_registered(token_major):
    options = {"visible": SOME, "causal": True, "q_offset": 3, "token_major": token_major}
    torch.library.opcheck(torch.ops.lowtri.attention.default, inputs(), options)


@pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.heavy)]
)
def test_compiles_into_one_graph(backend):
    def layer(attention, q, k, v):
        return attention(q * 2, k, v, is_causal=True).transpose(1, 2).flatten(2) + 1

    torch.compiler.reset()
    compiled = torch.compile(layer, backend=backend, fullgraph=True, dynamic=True)
    q, k, v = inputs()
    for rows in (20, 7):
        compiled(ours, q[:, :, :rows], k, v)
        out, served = served_by_lowtri(compiled, ours, q[:, :, :rows], k, v)
        assert served
        torch.testing.assert_close(out, layer(theirs, q[:, :, :rows], k, v))


def additive(real, hidden, dtype=torch.float32):
    return torch.zeros(real.shape, dtype=dtype).masked_fill(~real, hidden)


COLUMNS = torch.arange(33)
PADDED = torch.stack([COLUMNS < 20, COLUMNS >= 5])[:, None, None]
ONE_EMPTY = torch.stack([COLUMNS < 0, COLUMNS >= 5])[:, None, None]
LOWEST = torch.finfo(torch.float32).min


@pytest.mark.parametrize(
    ("mask", "spans"),
    [
        (PADDED, ([0, 5], [20, 33])),
        (PADDED.expand(2, 4, 20, 33), ([0, 5], [20, 33])),
        (PADDED[0, 0], ([0, 0], [20, 20])),
        (additive(PADDED, -torch.inf).repeat(1, 4, 1, 1), ([0, 5], [20, 33])),
        (additive(PADDED, LOWEST), ([0, 5], [20, 33])),
        (additive(PADDED, torch.finfo(torch.bfloat16).min, torch.bfloat16), ([0, 5], [20, 33])),
        (additive(PADDED, -torch.inf, torch.float16), ([0, 5], [20, 33])),
        (ONE_EMPTY, ([0, 5], [0, 33])),
        (additive(ONE_EMPTY, LOWEST), None),
        (additive(PADDED, -3), None),
        (additive(PADDED, torch.finfo(torch.float16).min, torch.float16), None),
        (PADDED & (COLUMNS != 9), None),
        (torch.cat([PADDED, PADDED, PADDED, ~PADDED], 1), None),
        (PADDED & SOME, None),
        (PADDED[..., :1], None),
    ],
)
def test_a_mask_that_only_pads_becomes_lengths(mask, spans):
    tensors = inputs(dtype=mask.dtype if mask.is_floating_point() else torch.float32)
    with mock.patch("lowtri._native.attend_directly", wraps=_native.attend_directly) as spy:
        out = ours(*tensors, mask)
    rules = spy.call_args.args[4]
    assert (rules.get("key_starts"), rules.get("key_ends")) == (spans or (None, None))
    assert bool(spans) == rules.keys().isdisjoint({"visible", "bias"})
    close = {} if out.dtype == torch.float32 else {"atol": 2e-2, "rtol": 2e-2}
    torch.testing.assert_close(out, theirs(*tensors, mask), **close)


def test_compiled_code_finds_the_padding_of_each_call():
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    for mask, ends in ((PADDED, [20, 33]), (ONE_EMPTY, [0, 33])):
        with mock.patch("lowtri.attention", wraps=lowtri.attention) as spy:
            torch.testing.assert_close(compiled(*inputs(), mask), theirs(*inputs(), mask))
        assert spy.call_args.kwargs["key_ends"] == ends
