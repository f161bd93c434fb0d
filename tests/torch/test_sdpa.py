"""lowtri.torch.scaled_dot_product_attention against PyTorch's own."""

from unittest import mock

import pytest
import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as theirs

import lowtri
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
    "mask",
    [
        PADDED,
        PADDED.expand(2, 4, 20, 33),
        PADDED[0, 0],
        additive(PADDED, -torch.inf).repeat(1, 4, 1, 1),
        additive(PADDED, LOWEST),
        additive(PADDED, torch.finfo(torch.bfloat16).min, torch.bfloat16),
        additive(PADDED, -torch.inf, torch.float16),
        ONE_EMPTY,
        additive(ONE_EMPTY, LOWEST),
        additive(PADDED, -3),
        additive(PADDED, torch.finfo(torch.float16).min, torch.float16),
        PADDED & (COLUMNS != 9),
        torch.cat([PADDED, PADDED, PADDED, ~PADDED], 1),
        PADDED & SOME,
        PADDED[..., :1],
    ],
)
def test_padding_in_any_spelling(mask):
    tensors = inputs(dtype=mask.dtype if mask.is_floating_point() else torch.float32)
    out = ours(*tensors, mask)
    assert lowtri.torch.stats() == {"served": 1, "handed_back": {}}
    close = {} if out.dtype == torch.float32 else {"atol": 2e-2, "rtol": 2e-2}
    torch.testing.assert_close(out, theirs(*tensors, mask), **close)


@pytest.mark.parametrize("hidden", [-torch.inf, -1e4, -1e9, LOWEST])
@pytest.mark.parametrize("activated", [False, True])
def test_the_library_skips_keys_behind_a_finite_mask(activated, hidden):
    q, k, v = torch.randn(3, 1, 2, 512, 32)
    expected = theirs(q, k[:, :, :256], v[:, :, :256])
    v[:, :, 256:] = torch.nan  # which a computed key would pass on, even with no weight
    mask = additive(torch.arange(512)[None] < 256, hidden)
    with lowtri.torch.activate():
        torch.testing.assert_close((theirs if activated else ours)(q, k, v, mask), expected)


def test_compiled_code_reads_the_mask_of_each_call():
    torch.compiler.reset()
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    for mask in (PADDED, ONE_EMPTY):
        torch.testing.assert_close(compiled(*inputs(), mask), theirs(*inputs(), mask))
    assert lowtri.torch.stats()["served"] == 2
