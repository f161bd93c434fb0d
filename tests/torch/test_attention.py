"""lowtri.torch.attention equals lowtri.attention, called directly, as an op and compiled."""

import math
import sys
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import lowtri
import lowtri.torch

torch.manual_seed(0)
Q, (K, V) = torch.randn(2, 4, 5, 32), torch.randn(2, 2, 2, 8, 32)
BIAS, PER_HEAD = torch.randn(2, 1, 5, 8), torch.rand(4)
PACKED = {name: x[0].transpose(0, 1) for name, x in zip("qkv", (Q, K, V), strict=True)}

CALLS = [
    {"causal": True, "scale": 0.3, "softcap": 2, "q_offset": 1, "precision": "f32", "threads": 1},
    {"causal": True, "q_offset": [0, 2], "prefix_lens": 3, "return_lse": True},
    {"cache_lens": torch.tensor([5, 7]), "q_lens": (2, 5), "key_starts": [1, 2], "key_ends": 7},
    {"window": (1, None), "global_keys": 1, "chunk": 4, "token_major": True},
    {"window": (None, None), "global_keys": 1, "chunk": 10**30},
    {"window": (math.inf, 1), "block_mask": [[True], [False]], "block_size": (3, sys.maxsize)},
    {"visible": BIAS > -1, "blocked": (BIAS > 1).numpy()},
    {"bias": BIAS, "mask_below": -0.5, "bias_scale": PER_HEAD, "sinks": [0.1, 0.2, 0.3, 1]},
    {"bias": [-1e300] * 8, "alibi_slopes": PER_HEAD.bfloat16()},
    {"causal": True, "q_positions": range(5), "key_positions": torch.arange(8).flip(0)},
    {"q_segments": [0, 0, 1, 1, 2], "key_segments": torch.arange(8) // 3, "reproducible": True},
    {"key_indices": torch.randint(-1, 8, (2, 2, 5, 3)), "causal": True},
    {"key_indices": [[0, 2], [1, -1], [2, 2], [-1, -1], [1, 0]], "index_block": 3},
    {"dropout": 0.5, "dropout_seed": 2**63 + 1},
    {"page_table": [[1, 0], [0, 1]], "cache_lens": [16, 9], "k_descale": 0.5, "v_descale": [1, 2]},
    {"k": K.to(torch.float8_e4m3fn), "v": V.bfloat16()[..., :7]},
    PACKED | {"cu_seqlens_q": [0, 2, 5], "cu_seqlens_k": [0, 3, 8], "return_lse": True},
]


def test_the_calls_cover_every_rule():
    assert {name for call in CALLS for name in call} >= lowtri.Rules.__annotations__.keys()


def profiled(call):
    with torch.profiler.profile() as profile:
        result = call()
    assert any(event.name == "lowtri::attention" for event in profile.events())
    return result


def compiled(call):
    torch.compiler.reset()
    return torch.compile(call, backend="aot_eager", fullgraph=True)()


class Watcher(TorchDispatchMode):
    saw_the_op = False

    def __torch_dispatch__(self, op, _types, arguments=(), options=None):
        self.saw_the_op |= op.namespace == "lowtri"
        return op(*arguments, **options or {})


def watched(call):
    with Watcher() as watcher:
        result = call()
    assert watcher.saw_the_op
    return result


WAYS = {
    "directly": lambda call: call(),
    "profiled": profiled,
    "watched": watched,
    "compiled": compiled,
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("arguments", CALLS, ids="-".join)
def test_every_rule(arguments, way):
    arguments = {"q": Q, "k": K, "v": V} | arguments
    result = WAYS[way](lambda: lowtri.torch.attention(**arguments))
    assert lowtri.torch.stats()["served"] == 1
    if arguments.pop("token_major", False):
        assert result.transpose(1, 2).is_contiguous()
    torch.testing.assert_close(result, lowtri.attention(**arguments), atol=0, rtol=0)


@pytest.mark.parametrize("way", WAYS)
def test_out_keeps_its_own_type(way):
    q, out, expected = Q.bfloat16(), torch.empty_like(Q), torch.empty_like(Q)
    WAYS[way](lambda: lowtri.torch.attention(q, K, V, out=out))
    assert torch.equal(out, lowtri.attention(q, K, V, out=expected))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"casual": True}, "casual"),
        ({"attn_mask": BIAS}, "attn_mask"),
        ({"window": (-1, -1)}, "None"),
        ({"sinks": [0]}, "sinks"),
    ],
)
def test_bad_rules_are_named(rules, message, way):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        WAYS[way](lambda: lowtri.torch.attention(Q, K, V, **rules))


@pytest.mark.filterwarnings("ignore:Dynamo")
@pytest.mark.parametrize("rules", [{"causal": True}, {"sinks": [0, 1, 2, 3]}], ids="-".join)
def test_the_plain_functions_work_between_graphs(rules):
    def step(q, lengths):
        cache = K.clone()
        lowtri.cache_append(cache, None, q[:, :2], None, cache_lens=lengths)
        return lowtri.merge([lowtri.attention(q * 2, cache, V, return_lse=True, **rules)]) + 1

    torch.compiler.reset()
    compiled = torch.compile(step, backend="aot_eager")
    for q, lengths in ((Q, 8), (-Q, (5, 6))):
        assert torch.equal(compiled(q, lengths), step(q, lengths))


def test_a_growing_cache_compiles_once():
    torch.compiler.reset()
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph, dynamic=True)
    def step(filled):
        return lowtri.torch.attention(Q, K, V, causal=True, cache_lens=filled, q_offset=filled - 3)

    for filled in (5, 6, 7):
        expected = lowtri.attention(Q, K, V, causal=True, cache_lens=filled, q_offset=filled - 3)
        assert torch.equal(step(filled), expected)
    assert len(graphs) == 1


@pytest.mark.parametrize("arguments", [(Q, K, V), (Q.bfloat16(), K, V[..., :7])])
def test_the_op_with_an_lse_is_well_registered(arguments):
    options = {"cache_lens": torch.tensor([5, 7]), "token_major": True}
    torch.library.opcheck(torch.ops.lowtri.attention_with_lse.default, arguments, options)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, torch.enable_grad])
def test_a_decode_step_never_reaches_the_packages_python(mode):
    rules = {"causal": True, "window": (4, None), "softcap": 9.0, "cache_lens": [8, 8]}
    rules["sinks"] = torch.nn.Parameter(PER_HEAD, requires_grad=mode is not torch.enable_grad)
    caches = lowtri.convert(K, lowtri.q8_0), V.half()
    with mode(), mock.patch("lowtri._tensors.as_array", side_effect=AssertionError):
        lowtri.cache_append(*caches, V[:, :, :1], K[:, :, :1], cache_lens=8)
        out = lowtri.torch.attention(Q, *caches, token_major=True, **rules)
        lowtri.attention(Q, K, V, visible=BIAS > 0, return_lse=True)
        lowtri.torch.scaled_dot_product_attention(Q, K, V, BIAS, enable_gqa=True)
    with torch.no_grad():
        assert torch.equal(out, lowtri.attention(Q, *caches, **rules | {"cache_lens": (8, 8)}))
    assert torch.equal(caches[1][:, :, 7], K[:, :, 0].half())
    assert out.transpose(1, 2).is_contiguous()


def test_an_append_is_a_change_that_autograd_notices():
    cache = K.clone()
    saved = (torch.ones((), requires_grad=True) * cache).sum()
    lowtri.cache_append(cache, None, V, None, cache_lens=8)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        saved.backward()


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize(
    "make",
    [
        lambda x: torch.complex(x, x).conj().imag,
        lambda x: torch._efficientzerotensor((2, *x.shape))[1],
        lambda x: x.to_mkldnn(),
        torch._to_functional_tensor,
        lambda x: x.to_sparse(),
        lambda x: torch.nested.as_nested_tensor(list(x)),
    ],
    ids=["negated", "zero", "mkldnn", "functional", "sparse", "nested"],
)
def test_a_tensor_whose_memory_is_not_its_values_is_refused(make):
    with pytest.raises(TypeError, match=r"^v "):
        lowtri.attention(Q, K, make(V))


def test_the_op_keeps_the_arguments_that_saved_programs_name():
    schema = str(torch.ops.lowtri.attention.default._schema)
    assert (
        "Tensor? attn_mask=None, Tensor? q_segments=None, Tensor? key_segments=None, "
        "float? dropout=None, Tensor? dropout_seed=None, bool reproducible=False, "
        "Tensor? key_indices=None, SymInt? index_block=None"
    ) in schema
