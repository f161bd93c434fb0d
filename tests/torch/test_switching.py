"""activate() and deactivate() beside other threads, checkpoints and processes."""

import contextlib
import functools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from lowtri.torch import activate, deactivate, stats
from lowtri.torch._activation import unregister
from lowtri.torch._recomputation import draws

torch.manual_seed(0)
Q, K, V, D_OUT = torch.randn(4, 2, 2, 128, 8)  # smaller calls with dropout are always PyTorch's


def is_served():
    sdpa(Q, K, V)
    return stats(reset=True)["served"] == 1


def on_another_thread(function, *arguments):
    with ThreadPoolExecutor(1) as other:
        return other.submit(function, *arguments).result()


def test_blocks_may_end_in_any_order():
    first, second = contextlib.ExitStack(), contextlib.ExitStack()
    first.enter_context(activate())
    on_another_thread(second.enter_context, activate())
    first.close()
    assert is_served()
    second.close()
    assert not is_served()


def test_deactivate_spares_only_the_blocks_of_other_threads():
    with activate():
        on_another_thread(activate)
        on_another_thread(deactivate)
        assert is_served()
    assert not is_served()
    with activate():
        deactivate()
        assert not is_served()
        activate()
    assert is_served()
    deactivate()


def test_one_activation_may_be_entered_again():
    block = activate()
    with block:
        with block:
            pass
        assert is_served()
    assert not is_served()


def test_a_block_for_each_request_of_a_threaded_server():
    expected = sdpa(Q, K, V)

    def handle(request):
        if request % 5 == 0:
            deactivate()
        with activate(), torch.no_grad():
            return [sdpa(Q, K, V) for _ in range(4)][-1]

    with ThreadPoolExecutor(4) as pool:
        results = torch.stack(list(pool.map(handle, range(500))))
    torch.testing.assert_close(results, expected.expand_as(results))
    assert stats(reset=True) == {"served": 2000, "handed_back": {}}
    assert not is_served()


class ByHand(torch.autograd.Function):
    """A checkpoint as training frameworks write their own."""

    @staticmethod
    def forward(ctx, layer, x):
        ctx.layer, ctx.random_state = layer, torch.get_rng_state()
        ctx.save_for_backward(x)
        return layer(x)

    @staticmethod
    def backward(ctx, d_out):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with torch.random.fork_rng(devices=()), torch.enable_grad():
            torch.set_rng_state(ctx.random_state)
            ctx.layer(x).backward(d_out)
        return None, x.grad


class WithSetupContext(ByHand):
    @staticmethod
    def forward(layer, x, random_state):
        return layer(x)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.layer, x, ctx.random_state = inputs
        ctx.save_for_backward(x)

    @staticmethod
    def backward(ctx, d_out):
        return *ByHand.backward(ctx, d_out), None


def with_setup_context(layer, x):
    return WithSetupContext.apply(layer, x, torch.get_rng_state())


class OtherNames(ByHand):
    @staticmethod
    def forward(context, layer, x):
        context.layer, context.random_state = layer, torch.get_rng_state()
        context.save_for_backward(x)
        return layer(x)


def in_a_hook(layer, x):
    """As in pipelines, the node that recomputes is not the one that ran the layer."""
    random_state = torch.get_rng_state()
    with torch.no_grad():
        out = layer(x)

    def recompute(d_out):
        with torch.random.fork_rng(devices=()), torch.enable_grad():
            torch.set_rng_state(random_state)
            layer(x).backward(d_out)

    out = out.requires_grad_().clone()
    out.register_hook(recompute)
    return out


REENTRANT = functools.partial(checkpoint, use_reentrant=True)
NOT_REENTRANT = functools.partial(checkpoint, use_reentrant=False)


def nested(outer, inner):
    """The product saves a tensor, so the outer checkpoint runs the inner one whole."""
    return lambda layer, x: outer(lambda y: inner(layer, y) * torch.ones(()), x)


def offloaded(layer, x):
    with torch.autograd.graph.save_on_cpu():
        return layer(x)


CHECKPOINTS = {
    "reentrant": REENTRANT,
    "not reentrant": NOT_REENTRANT,
    "by hand": ByHand.apply,
    "setup_context": with_setup_context,
    "other names": OtherNames.apply,
    "in a hook": in_a_hook,
    "setup_context in itself": nested(with_setup_context, with_setup_context),
    "setup_context in other": nested(NOT_REENTRANT, with_setup_context),
    "reentrant in setup_context": nested(with_setup_context, REENTRANT),
    "other in setup_context": nested(with_setup_context, NOT_REENTRANT),
    "reentrant in reentrant": nested(REENTRANT, REENTRANT),
    "reentrant in other": nested(NOT_REENTRANT, REENTRANT),
    "other in reentrant": nested(REENTRANT, NOT_REENTRANT),
    "other in other": nested(NOT_REENTRANT, NOT_REENTRANT),
    "other hooks inside": nested(NOT_REENTRANT, offloaded),
}


def two_layers(x):
    return sdpa(Q, x, sdpa(x, K, x, is_causal=True), dropout_p=0.3)


def one_layer(x):
    return sdpa(Q, K, x, dropout_p=0.3)


def half_activated(x):
    x = one_layer(x)
    with activate():
        return one_layer(x)


@contextlib.contextmanager
def both(first, second):
    with first(), second():
        yield


OFF = contextlib.nullcontext
UNFUSED = functools.partial(both, activate, lambda: sdpa_kernel(SDPBackend.MATH))
COUNTED = functools.partial(both, activate, lambda: FlopCounterMode(display=False))


def trained(layer, forward_in, backward_in):
    x = V.clone().requires_grad_()
    torch.manual_seed(1)
    with forward_in():
        out = layer(x)
    with backward_in():
        out.backward(D_OUT, retain_graph=True)
        on_another_thread(out.backward, D_OUT)
    return out, x.grad


@pytest.mark.parametrize("name", CHECKPOINTS)
@pytest.mark.parametrize(
    ("layer", "forward_in", "backward_in"),
    [
        (two_layers, activate, OFF),
        (two_layers, OFF, activate),
        (half_activated, OFF, OFF),
        (half_activated, OFF, activate),
        (one_layer, UNFUSED, activate),
        (two_layers, activate, UNFUSED),
        (two_layers, COUNTED, activate),
    ],
)
def test_a_checkpoint_runs_again_as_it_first_ran(layer, forward_in, backward_in, name):
    """The two kernels drop different weights, so the other one would give another gradient."""
    expected = trained(layer, forward_in, OFF)
    found = trained(functools.partial(CHECKPOINTS[name], layer), forward_in, backward_in)
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("way", [REENTRANT, NOT_REENTRANT, with_setup_context])
def test_passes_from_one_seed_each_keep_their_kernel(way):
    unregister()  # so the first pass comes before any activation
    passes = []
    for setting in (OFF, activate, OFF, activate):
        x = V.clone().requires_grad_()
        torch.manual_seed(1)
        with setting():
            passes.append((x, way(one_layer, x)))
    for x, out in passes:
        out.backward(D_OUT)
        torch.testing.assert_close((out * D_OUT).sum(), (x * x.grad).sum(), atol=1e-3, rtol=0)
    assert stats()["served"] == 6


class LastLayerFirst(torch.autograd.Function):
    """Recomputes in the order of a reversible network."""

    @staticmethod
    def forward(ctx, x):
        ctx.steps = []
        for setting in (OFF, activate):
            ctx.steps.append((x.detach().requires_grad_(), torch.get_rng_state()))
            with setting():
                x = one_layer(x)
        return x

    @staticmethod
    def backward(ctx, d_out):
        for x, random_state in reversed(ctx.steps):
            with torch.random.fork_rng(devices=()), torch.enable_grad():
                torch.set_rng_state(random_state)
                (d_out,) = torch.autograd.grad(one_layer(x), x, d_out)
        return d_out


def test_layers_may_run_again_in_another_order():
    expected = trained(half_activated, OFF, OFF)
    torch.testing.assert_close(trained(LastLayerFirst.apply, OFF, OFF), expected)


@pytest.mark.parametrize("way", [REENTRANT, with_setup_context])
def test_the_first_activation_may_come_inside_a_checkpoint(way):
    expected = trained(half_activated, OFF, OFF)
    unregister()
    torch.testing.assert_close(trained(functools.partial(way, half_activated), OFF, OFF), expected)


def test_a_pass_longer_than_the_memory_of_dropout(monkeypatch):
    def layers(x):
        return with_setup_context(one_layer, with_setup_context(one_layer, x))

    expected = trained(layers, activate, OFF)
    unregister()
    monkeypatch.setattr(draws, "MOST_STATES", 1)
    monkeypatch.setattr(draws, "_last_forgotten", False)
    torch.testing.assert_close(trained(layers, activate, OFF), expected)


@pytest.mark.parametrize("way", [REENTRANT, NOT_REENTRANT, with_setup_context])
def test_checkpoints_beside_a_thread_that_keeps_switching(way):
    done = threading.Event()
    with activate():  # the kernels are registered before any checkpoint begins
        pass

    def keep_switching():
        while not done.wait(1e-4):
            with activate():
                done.wait(1e-4)

    with ThreadPoolExecutor(1) as other:
        other.submit(keep_switching)
        try:
            for _ in range(100):
                x = V.clone().requires_grad_()
                out = way(lambda y: one_layer(one_layer(y)), x)
                out.backward(D_OUT)
                # It is linear in x, if both runs dropped the same weights.
                torch.testing.assert_close(
                    (out * D_OUT).sum(), (x * x.grad).sum(), atol=1e-3, rtol=0
                )
        finally:
            done.set()


@pytest.mark.parametrize(
    "backend", ["eager", "aot_eager", pytest.param("inductor", marks=pytest.mark.heavy)]
)
@pytest.mark.parametrize("way", [REENTRANT, NOT_REENTRANT])
def test_a_compiled_checkpoint_keeps_its_kernel(way, backend):
    def layer(x):
        return sdpa(x, K, x, is_causal=True).sin()

    torch.compiler.reset()
    compiled = torch.compile(lambda x: way(layer, x), backend=backend, fullgraph=True)
    expected = trained(layer, OFF, OFF)
    torch.testing.assert_close(trained(compiled, activate, OFF), expected)
    assert stats(reset=True)["served"] >= 3  # the forward pass, and again in each backward pass
    torch.testing.assert_close(trained(compiled, OFF, activate), expected)
    assert stats()["served"] <= 2  # at most the backward passes, which suit either kernel


def test_the_compiler_leaves_the_kernels_alone_between_graphs():
    graphs = []

    @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    def model(x):
        return torch.compiler.disable(lambda y: sdpa(y, K, V), recursive=False)(x)

    with activate():
        model(Q)
    model(Q)
    assert (graphs, stats()["served"]) == ([], 1)


FRESH_PROCESS = """
import multiprocessing, torch, lowtri.torch
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.checkpoint import checkpoint

def served():
    sdpa(*torch.ones(3, 1, 1, 2, 8))
    return lowtri.torch.stats()["served"], lowtri.info()["precision"]

def served_when_spawned():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(served)

if __name__ == "__main__":
    q, v = torch.randn(1, 4, 128, 8), torch.randn(1, 4, 128, 8, requires_grad=True)
    layer = lambda x: sdpa(q, q, x, dropout_p=0.3)
    out = sum(checkpoint(layer, v, use_reentrant=each) for each in (True, False)).sum()
    with lowtri.torch.activate(precision="half"):
        out.backward()
        assert served_when_spawned() == (1, "half")
    torch.testing.assert_close((v * v.grad).sum(), out, atol=1e-3, rtol=0)
    assert served_when_spawned() == (0, "default")
"""


@pytest.mark.heavy
def test_checkpoints_from_before_the_first_activation_and_spawned_processes(tmp_path):
    (script := tmp_path / "script.py").write_text(FRESH_PROCESS)
    subprocess.run([sys.executable, script], check=True, timeout=300)
