"""Through every entry point, a derivative of any kind is right or raises. It is never dropped."""

import re

import pytest
import torch
import torch.distributed as dist
from torch import func
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel

import lowtri
import lowtri.torch
from lowtri.torch import distributed

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning",
    "ignore:Dynamo",
    "ignore::DeprecationWarning",
    "ignore:.*performance drop",
)

X, K, V, DIRECTION = torch.randn(4, 1, 2, 3, 8, generator=torch.Generator().manual_seed(0))


def appended(x):
    cache = torch.zeros(K.shape)
    lowtri.cache_append(cache, None, x, None, cache_lens=3)
    return cache


def by_hand(q, k=K, v=V):
    return (q @ k.mT / 8**0.5).softmax(-1) @ v


def sinks_of(x):
    return x[0, :, 0, 0]


FORWARD_ONLY = {
    "attention": lambda x: lowtri.attention(x, K, V),
    "attention, listed sinks": lambda x: lowtri.attention(X, K, V, sinks=list(sinks_of(x))),
    "attention, scale": lambda x: lowtri.attention(X, K, V, scale=x.sum()),
    "weights": lambda x: lowtri.weights(x, K) @ V,
    "merge": lambda x: lowtri.merge([(x, X[..., 0])]),
    "cache_append": appended,
    "backward": lambda x: lowtri.backward(X, K, V, X, X[..., 0], x).q,
    "torch.attention, slopes": lambda x: lowtri.torch.attention(X, K, V, alibi_slopes=sinks_of(x)),
    "torch.attention, scale": lambda x: lowtri.torch.attention(X, K, V, scale=x.sum()),
    "distributed.prefill": lambda x: distributed.prefill(x, K, V, 3),
    "distributed.attention": lambda x: distributed.attention(
        x, K, V, q_positions=range(3), key_positions=range(3)
    ),
}


def with_sinks(x):
    logits = torch.cat([X @ K.mT / 8**0.5, sinks_of(x)[:, None, None].expand(1, 2, 3, 1)], 3)
    return logits.softmax(-1)[..., :3] @ V


def drop_in(x):
    return lowtri.torch.scaled_dot_product_attention(x, K, V)


# Each with what it means.
DIFFERENTIABLE = {
    "drop-in": (drop_in, by_hand),
    "torch.attention": (lambda x: lowtri.torch.attention(X, K, x), lambda x: by_hand(X, K, x)),
    "torch.attention, LSE": (
        lambda x: lowtri.torch.attention(x, K, V, return_lse=True)[1][..., None],
        lambda x: (x @ K.mT / 8**0.5).logsumexp(-1, keepdim=True),
    ),
    "torch.attention, sinks": (
        lambda x: lowtri.torch.attention(X, K, V, sinks=list(sinks_of(x))),
        with_sinks,
    ),
    "op, bias": (
        lambda x: torch.ops.lowtri.attention(X, K, V, bias=x[..., :3]),
        lambda x: (X @ K.mT / 8**0.5 + x[..., :3]).softmax(-1) @ V,
    ),
}


def backward(layer):
    x = X.clone().requires_grad_()
    return torch.autograd.grad(layer(x).square().sum(), x)[0]


def twice(layer):
    x = X.clone().requires_grad_()
    (first,) = torch.autograd.grad(layer(x).square().sum(), x, create_graph=True)
    return torch.autograd.grad(first.square().sum(), x)[0]


def dual(layer):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(layer(forward_ad.make_dual(X, DIRECTION))).tangent


def mapped(layer):
    return lambda x: torch.vmap(layer)(torch.stack([x, 2 * x]))


def exported(layer):
    module = type("Layer", (torch.nn.Module,), {"forward": lambda _, x: layer(x)})()
    with torch.no_grad():
        return torch.export.export(module, (X.clone(),), strict=False).module()


def traced(layer):
    with torch.no_grad():
        return torch.jit.trace(layer, X.clone(), check_trace=False)


def compiled(layer):
    torch.compiler.reset()
    layer = torch.compile(layer, backend="aot_eager")
    with torch.no_grad():
        layer(X)
    return layer


DIRECT = {
    "backward": backward,
    "twice": twice,
    "dual": dual,
    "dual under no_grad": torch.no_grad()(dual),
    "jvp": lambda layer: func.jvp(layer, (X,), (DIRECTION,))[1],
    "jvp of vmap": lambda layer: func.jvp(mapped(layer), (X,), (DIRECTION,))[1],
    "jacfwd": lambda layer: func.jacfwd(layer)(X),
    "jacrev": lambda layer: func.jacrev(layer)(X),
    "grad of vmap": lambda layer: func.grad(lambda x: mapped(layer)(x).square().sum())(X),
    "backward of vmap": lambda layer: backward(mapped(layer)),
    "dual of vmap": lambda layer: dual(mapped(layer)),
    "from an outer grad": lambda layer: func.grad(
        lambda x: func.grad(lambda y: (y * layer(x)).sum())(X).square().sum()
    )(X),
    "compiled": lambda layer: backward(compiled(layer)),
    "compiled, then dual": lambda layer: dual(compiled(layer)),
}
RECORDED = {
    "exported": lambda layer: backward(exported(layer)),
    "exported, then jvp": lambda layer: func.jvp(exported(layer), (X,), (DIRECTION,))[1],
    "exported, then compiled": lambda layer: backward(compiled(exported(layer))),
    "traced": lambda layer: backward(traced(layer)),
    "make_fx": lambda layer: backward(make_fx(layer)(X.clone())),
    "make_fx before dispatch": lambda layer: dual(make_fx(layer, pre_dispatch=True)(X.clone())),
}
REFUSAL = (
    "requires grad|has a tangent|no memory of its own|being traced|must be a number|not an array"
)


@pytest.fixture(scope="module", autouse=True)
def one_rank():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def with_residual(attend):
    """The residual keeps a derivative alive, so that one dropped beside it would go unnoticed."""
    return lambda x: x + attend(x)


@pytest.mark.parametrize("way", DIRECT | RECORDED)
@pytest.mark.parametrize("entry", FORWARD_ONLY)
def test_a_forward_pass_refuses(entry, way):
    layer = with_residual(FORWARD_ONLY[entry])
    assert layer(X).isfinite().all()
    with pytest.raises((ValueError, TypeError, RuntimeError), match=REFUSAL):
        (DIRECT | RECORDED)[way](layer)


@pytest.mark.parametrize("way", DIRECT | RECORDED)
@pytest.mark.parametrize("entry", DIFFERENTIABLE)
def test_a_derivative_is_right_or_refused(entry, way):
    take = (DIRECT | RECORDED)[way]
    ours, theirs = map(with_residual, DIFFERENTIABLE[entry])
    try:
        result = take(ours)
    except (ValueError, TypeError, RuntimeError) as error:
        assert re.search(REFUSAL + "|forward AD|not implemented", str(error))
        plain = way in ("backward", "twice", "compiled", "exported", "traced", "make_fx")
        assert not plain or "sinks" in entry
    else:
        torch.testing.assert_close(result, take(theirs), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("way", DIRECT)
def test_the_drop_in_has_every_derivative_that_pytorch_has(way):
    with sdpa_kernel(SDPBackend.MATH):  # the only one with a forward derivative
        result = DIRECT[way](with_residual(drop_in))
    torch.testing.assert_close(result, DIRECT[way](with_residual(by_hand)), atol=1e-5, rtol=1e-4)
    assert bool(lowtri.torch.stats()["handed_back"]) == (way not in ("backward", "compiled"))


@pytest.mark.parametrize("record", [exported, traced, lambda layer: make_fx(layer)(X.clone())])
@pytest.mark.parametrize("attend", [drop_in, lambda x: lowtri.torch.attention(x, K, V)])
def test_a_recorded_program_attends_afresh(attend, record):
    program = record(attend)
    lowtri.torch.stats(reset=True)
    torch.testing.assert_close(program(DIRECTION), by_hand(DIRECTION))
    assert lowtri.torch.stats()["served"] == 1


@pytest.mark.parametrize("way", ["jvp", "grad of vmap"])
def test_a_derivative_inside_compiled_code(way):
    def inside(attend):
        torch.compiler.reset()
        return torch.compile(DIRECT[way], backend="aot_eager")(with_residual(attend))

    with sdpa_kernel(SDPBackend.MATH):
        result = inside(drop_in)
    torch.testing.assert_close(result, DIRECT[way](with_residual(by_hand)), atol=1e-5, rtol=1e-4)
    for attend in (FORWARD_ONLY["attention"], DIFFERENTIABLE["torch.attention"][0]):
        with pytest.raises((ValueError, TypeError, RuntimeError), match=REFUSAL):
            inside(attend)


def test_constants_are_served_while_other_tensors_have_tangents():
    expected = DIRECTION * by_hand(X)
    torch.testing.assert_close(dual(lambda x: x * lowtri.attention(X, K, V)), expected)
