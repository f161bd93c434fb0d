"""Unedited PyTorch code under lowtri.torch.activate(), against the same code without it."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention as sdpa

import lowtri.torch
from lowtri import _native
from lowtri.torch import activate, deactivate, stats

pytestmark = pytest.mark.filterwarnings("ignore:.*nested.tensor", "ignore:.*performance drop")

torch.manual_seed(0)
Q, K, V = torch.randn(3, 2, 4, 9, 16)
X = torch.randn(3, 9, 32)
PADDING = torch.arange(9) >= torch.tensor([[9], [4], [6]])
FUTURE = torch.ones(9, 9, dtype=torch.bool).triu(1)
SOME = torch.rand(2, 1, 9, 9) < 0.5
SOME[0, 0, 3] = False


def same_under_activate(run, served=0, **handed_back):
    torch.manual_seed(1)
    expected = run()
    torch.manual_seed(1)
    with activate():
        result = run()
    assert stats(reset=True) == {"served": served, "handed_back": handed_back}
    close = {"atol": 0, "rtol": 0} if handed_back and not served else {}
    torch.testing.assert_close(result, expected, **close, equal_nan=not served)


def test_activation_nests_reaches_every_thread_and_ends():
    def reaches():
        with ThreadPoolExecutor(1) as other:
            other.submit(sdpa, Q, K, V).result()
        return stats(reset=True)["served"] == 1

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        outer = activate()
    with activate():
        assert reaches()
    assert reaches()
    deactivate()
    deactivate()
    assert not reaches()
    with pytest.raises(KeyError), outer:
        assert reaches()
        raise KeyError
    assert not reaches()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "call",
    [
        lambda: sdpa(Q, K, V, is_causal=True, scale=0.1),
        lambda: torch.ops.aten.scaled_dot_product_attention(Q, K, V, SOME),
        lambda: sdpa(Q, K[:, :2], V[:, :2, :, :5], enable_gqa=True),
        lambda: sdpa(Q[0], K[0], V[0], SOME[1]),
        lambda: sdpa(Q[:, :, :3], K, V, causal_lower_right(3, 9)),
    ],
)
def test_served(call, mode):
    same_under_activate(mode()(call), served=1)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 1, 3), (2, 0, 1, 3), (0, 1, 3, 2)])
@pytest.mark.parametrize("value_width", [16, 5])
def test_the_result_has_the_strides_of_pytorchs(order, value_width):
    q = torch.empty_permuted(Q.shape, order).copy_(Q)
    same_under_activate(lambda: sdpa(q, K, V[..., :value_width]).stride(), served=1)


def gradient(attend=sdpa):
    q = Q.clone().requires_grad_()
    return torch.autograd.grad(attend(q, K, V, SOME).square().sum(), q)


@pytest.mark.parametrize(
    ("reason", "call"),
    [
        ("dtype", lambda: sdpa(Q.double(), K.double(), V.double())),
        ("device", lambda: sdpa(*[Q.to("meta")] * 3).shape),
        ("shape", lambda: sdpa(*[torch.ones(1, 1, 2, 2000)] * 3)),
        ("small", lambda: sdpa(Q, K[:, :, :0], V[:, :, :0])),
        ("transform", lambda: torch.func.grad(lambda q: sdpa(q, K[0], V[0]).sum())(Q[0])),
        ("arguments", lambda: sdpa(Q, K, V, scale=torch.inf)),
        ("sdpa_kernel", lambda: sdpa_kernel(SDPBackend.MATH)(sdpa)(Q, K, V)),
    ],
)
def test_handed_back(reason, call):
    same_under_activate(call, **{reason: 1})


def test_both_passes_of_training_are_served():
    same_under_activate(gradient, served=2)


def test_under_torch_func_a_fused_call_is_served():
    same_under_activate(lambda: torch.func.grad(lambda q: sdpa(q, K, V).sum())(Q), served=2)


def test_the_drop_in_is_counted_once():
    with activate():
        lowtri.torch.scaled_dot_product_attention(Q.double(), K.double(), V.double())
    assert stats() == {"served": 0, "handed_back": {"dtype": 1}}


def test_a_wrong_call_gets_pytorchs_error():
    with activate(), pytest.raises(RuntimeError, match="size"):
        sdpa(Q, K, V, SOME[..., :8])


def test_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        expected = sdpa(Q, K, V)
        with activate():
            torch.testing.assert_close(sdpa(Q, K, V), expected, atol=2e-2, rtol=2e-2)
    assert stats()["served"] == 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("compiled_first", [False, True])
@pytest.mark.parametrize(
    "backend", ["eager", "aot_eager", pytest.param("inductor", marks=pytest.mark.heavy)]
)
def test_compiled_code_follows_activation(backend, compiled_first, mode):
    def layer(q):
        return sdpa(q.transpose(1, 2) * 2, K, V, SOME).transpose(1, 2).flatten(2) + 1

    torch.compiler.reset()
    compiled = torch.compile(layer, backend=backend, fullgraph=True)
    q = Q.transpose(1, 2).contiguous()
    with mode():
        if not compiled_first:
            with activate():
                compiled(q)
            assert stats(reset=True) == {"served": 1, "handed_back": {}}
        same_under_activate(lambda: compiled(q), served=1)


def test_a_compiled_backward_pass_is_served():
    torch.compiler.reset()
    compiled = torch.compile(lambda *inputs: sdpa(*inputs), backend="aot_eager", fullgraph=True)
    same_under_activate(lambda: gradient(compiled), served=2)


def test_gradients_through_vmap_are_served():
    def mapped(q, *others):
        return torch.vmap(lambda x: sdpa(x, *others))(torch.stack([q, 2 * q]))

    same_under_activate(lambda: gradient(mapped), served=4)


def test_compiled_code_that_cannot_reach_lowtri_says_so():
    torch.compiler.reset()
    with activate():
        torch.compile(lambda q: sdpa(q, q, q), backend="aot_eager")(Q[0])
    assert stats()["handed_back"].keys() == {"unfused"}


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize(
    "masks",
    [
        {},
        {"key_padding_mask": PADDING},
        {"attn_mask": FUTURE, "is_causal": True},
        {"attn_mask": FUTURE, "key_padding_mask": PADDING},
        {"attn_mask": torch.randn(12, 9, 9)},
    ],
    ids="-".join,
)
@torch.no_grad()
def test_multi_head_attention(masks, batch_first):
    layer = nn.MultiheadAttention(32, 4, batch_first=batch_first).eval()
    nn.init.normal_(layer.in_proj_bias)
    nn.init.normal_(layer.out_proj.bias)
    x = X if batch_first else X.transpose(0, 1)
    same_under_activate(lambda: layer(x, x, x, need_weights=False, **masks), served=1)


@torch.no_grad()
def test_multi_head_attention_under_autocast():
    layer = nn.MultiheadAttention(32, 4, batch_first=True).eval()
    with torch.autocast("cpu", torch.bfloat16):
        expected, _ = layer(X, X, X, PADDING, need_weights=False)
        with activate():
            out, _ = layer(X, X, X, PADDING, need_weights=False)
    torch.testing.assert_close(out, expected, atol=1e-2, rtol=1e-2)
    assert stats() == {"served": 1, "handed_back": {}}


@torch.no_grad()
def test_a_padding_mask_for_another_batch_is_not_broadcast():
    layer = nn.MultiheadAttention(32, 4, batch_first=True).eval()
    with activate(), pytest.raises(RuntimeError, match="mask shape"):
        layer(X, X, X, PADDING[:1], need_weights=False)


@torch.no_grad()
def test_weights_come_from_pytorch():
    layer = nn.MultiheadAttention(32, 4, batch_first=True).eval()
    same_under_activate(lambda: layer(X, X, X), need_weights=1)


def encoder(**options):
    layer = nn.TransformerEncoderLayer(32, 4, 48, **{"batch_first": True} | options)
    return nn.TransformerEncoder(layer, 2).eval()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("options", [{}, {"norm_first": True}, {"activation": torch.tanh}])
@pytest.mark.parametrize(
    "masks",
    [
        {},
        {"src_key_padding_mask": PADDING},
        {"src_key_padding_mask": PADDING.flip(1)},
        {"mask": FUTURE, "src_key_padding_mask": PADDING},
        {"mask": nn.Transformer.generate_square_subsequent_mask(9)},
    ],
    ids="-".join,
)
def test_transformer_encoder(masks, options, mode):
    model = encoder(**options)
    same_under_activate(mode()(lambda: model(X, **masks)), served=2)


@torch.no_grad()
def test_an_encoders_padded_batch_arrives_packed():
    with (
        mock.patch.object(_native, "attend_directly", wraps=_native.attend_directly) as spy,
        activate(),
    ):
        encoder()(X, src_key_padding_mask=PADDING)
    _context, _q, _k, _v, rules, *_ = spy.call_args.args
    assert rules["cu_seqlens_q"].tolist() == [0, 9, 13, 19]


@torch.no_grad()
def test_a_compiled_encoder_and_a_whole_transformer():
    torch.compiler.reset()
    compiled = torch.compile(encoder(), backend="aot_eager")
    same_under_activate(lambda: compiled(X, src_key_padding_mask=PADDING), served=2)
    whole = nn.Transformer(32, 4, 1, 1, 48, batch_first=True).eval()
    same_under_activate(lambda: whole(X, X + 1, tgt_mask=FUTURE, tgt_is_causal=True), served=3)


def test_an_encoder_without_no_grad_is_served():
    model = encoder()
    same_under_activate(lambda: model(X), served=2)


def test_a_script_runs_as_python_would_run_it(tmp_path):
    (tmp_path / "beside.py").write_text("from torch.nn.functional import *")
    (tmp_path / "script.py").write_text(
        "import sys, torch, beside\n"
        "beside.scaled_dot_product_attention(*torch.ones(3, 1, 1, 2, 8))\n"
        "print(__name__, sys.argv[1:])\n"
        "sys.exit(3)"
    )
    command = [sys.executable, "-m", "lowtri.torch", "--stats", tmp_path / "script.py", "-m", "--"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (3, "__main__ ['-m', '--']\n")
    assert done.stderr == "lowtri: {'served': 1, 'handed_back': {}}\n"
