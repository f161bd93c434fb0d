"""Each private name of PyTorch's still means what the package takes it to mean."""

import ctypes
import inspect
import re
from pathlib import Path

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import lowtri
from lowtri import _torch_internals as internals
from lowtri.torch import _flash, _multi_head

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore:.*nested tensors")
X = torch.ones(2)


def leaf():
    return X.clone().requires_grad_()


def within(block):
    def run(function):
        with block():
            function(X)

    return run


def in_a_backward_pass(function):
    x = leaf() * 2
    x.register_hook(function)
    x.sum().backward()


def in_a_function(function):
    methods = {"forward": staticmethod(lambda _ctx, x: function(x))}
    type("Function", (torch.autograd.Function,), methods).apply(X)


PLACES = {
    "is_tracing": (False, lambda function: torch.jit.trace(function, X, check_trace=False)),
    "is_transformed": (False, lambda function: torch.vmap(function)(X)),
    "dispatch_mode_count": (0, within(lambda: FlopCounterMode(display=False))),
    "has_function_mode": (False, within(lambda: torch.device("cpu"))),
    "is_profiled": (False, within(torch.profiler.profile)),
    "may_fuse": (True, within(lambda: sdpa_kernel(SDPBackend.MATH))),
    "dual_level": (-1, within(forward_ad.dual_level)),
    "has_dual_level": (False, within(forward_ad.dual_level)),
    "backward_pass_id": (-1, in_a_backward_pass),
    "current_node": (None, in_a_backward_pass),
    "allows_tangents": (True, in_a_function),
    "top_saved_tensor_hooks": (None, within(torch.autograd.graph.save_on_cpu)),
}


@pytest.mark.parametrize("name", PLACES)
def test_a_question_has_another_answer_in_its_place(name):
    ask, (usual, run), answers = getattr(internals, name), PLACES[name], []
    run(lambda x: answers.append(ask()) or x + 1)
    assert ask() == usual and answers[0] != usual


def test_the_wrappers_of_transforms():
    def kinds(x):
        found.append((internals.is_mapped(x), internals.is_wrapped(x)))
        return x.sum()

    found = []
    for function in (kinds, torch.func.grad(kinds), torch.vmap(kinds)):
        function(X)
    assert found == [(False, False), (False, True), (True, True)]


def test_nodes_are_numbered_as_they_are_made():
    x, number = leaf(), internals.next_node_number()
    assert internals.node_number(x.sin().grad_fn) == number == internals.next_node_number() - 1


def test_the_stack_of_hooks_is_read_whole_and_restored():
    def layer(x):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
            seen.extend([internals.pack_hooks(), internals.pack_hooks()])
        return x

    seen = []
    checkpoint(layer, X, use_reentrant=False)
    assert seen[0] == seen[1] and seen[0][0] is torch.clone and len(seen[0]) == 2


def test_a_checkpoint_is_found_in_both_of_its_runs():
    def layer(x):
        seen.extend(internals.open_checkpoints())
        return x.sin()

    seen = []
    checkpoint(layer, leaf(), use_reentrant=False).sum().backward()
    (first, first_run), (second, second_run) = seen
    assert first is second and first_run is None and second_run is not None
    assert not list(internals.open_checkpoints())


def test_the_fused_node_shows_what_it_saved_and_takes_a_tensors_hooks():
    q, carrier, gradients = torch.ones(1, 1, 2, 8, requires_grad=True), leaf(), []
    out = sdpa(q, q, q, is_causal=True, scale=0.5)
    assert internals.saved_by(out.grad_fn, "is_causal", "scale", "attn_mask") == [True, 0.5, None]
    carrier.register_hook(gradients.append)
    out.grad_fn._register_hook_dict(carrier)  # as the extension does
    out.backward(q)
    assert torch.equal(*gradients, q)


def test_memory_counts_its_views_and_a_wrapper_has_none():
    class Hollow(torch.Tensor):
        __torch_dispatch__ = classmethod(lambda *_: NotImplemented)

    whole = torch.ones(4)
    alone, part = internals.users_of(whole), whole[1:]
    assert internals.users_of(part) == alone + 1
    assert internals.without_memory(Hollow, (2**20, 2**20)).shape == (2**20, 2**20)


def test_a_modules_hooks():
    module = torch.nn.Identity()
    module.register_forward_pre_hook(print, with_kwargs=True)
    assert internals.pre_hooks(module) == [print]


def test_a_library_of_kernels():
    library = torch.library.Library("lowtri_test", "DEF")
    library.define("double(Tensor x) -> Tensor")
    op = torch.ops.lowtri_test.double.default
    library.impl("double", lambda x: 2 * x, "CPU")
    below = lambda keys, x: internals.below_autograd(op, keys, x)  # noqa: E731
    library.impl("double", below, "Autograd", with_keyset=True)
    assert internals.argument_names(op) == ["x"] and not op(leaf()).requires_grad
    internals.wrap_op(op, lambda enter: lambda x: enter(x) + 1)
    assert op(X).tolist() == [3, 3]
    internals.destroy(library)
    assert not hasattr(torch.ops.lowtri_test, "double")


def test_a_reshaped_tensor_is_no_view():
    reshaped = internals.reshaped_as_no_view(X, (1, 2))
    assert reshaped.data_ptr() == X.data_ptr() and reshaped._base is None


def test_a_nested_tensor_is_rebuilt_from_its_layout():
    nested = torch.nested.nested_tensor([torch.ones(1, 2), torch.zeros(2, 2)])
    rebuilt = internals.nested_view(nested.values() + 1, *internals.nested_layout(nested))
    assert [each.tolist() for each in rebuilt] == [[[2, 2]], [[1, 1], [1, 1]]]


def test_what_the_compiler_skips_or_runs_once():
    graphs, runs = [], []

    def note():
        runs.append(None)

    def layer(x):
        note()
        return x + 1

    torch.compiler.reset()
    compile_ = torch.compile(backend=lambda graph, _: graphs.append(graph) or graph)
    internals.run_only_while_compiling(note)
    hidden = internals.hide_from_the_compiler(lambda x: x + 2)
    for _ in range(2):
        compile_(layer)(X)
        compile_(hidden)(X)
    assert len(graphs) == len(runs) == 1


def test_the_extension_and_its_function():
    assert internals.SDPA_BUILTIN is sdpa
    assert ctypes.CDLL(internals.EXTENSION_PATH).aoti_torch_library_impl


def arguments_of(name):
    return internals.argument_names(getattr(torch.ops.aten, name).default)


def test_the_ops_that_get_kernels_take_what_those_take():
    for name, expected in internals.FUSED_ARGUMENTS.items():
        assert arguments_of(name) == expected.split()
    stock, x = None, object()
    for name, kernel, leading in (
        (internals.MULTI_HEAD_OP, _multi_head.attention, [stock]),
        (internals.FLASH_OP, _flash.forward, []),
        (internals.FLASH_BACKWARD_OP, _flash.backward, []),
    ):
        schema = getattr(torch.ops.aten, name).default._schema.arguments
        named = {each.name: x for each in schema if each.kwarg_only}
        inspect.signature(kernel).bind(*leading, *[x] * (len(schema) - len(named)), **named)
    if hasattr(torch.ops.aten, internals.FLASH_INTO_OP):
        assert arguments_of(internals.FLASH_INTO_OP) == ["out", *arguments_of(internals.FLASH_OP)]


def test_no_other_module_reaches_for_a_private_name():
    package = Path(lowtri.__file__).parent
    files = [*package.glob("*.py"), *package.glob("torch/**/*.py")]
    private = re.compile(r'(?<![.\w"])(torch|forward_ad)(\.\w+)*(\.| import )_[A-Za-z]')
    private_op = re.compile(r'"_(flash|native|scaled)_\w*attention\w*"')
    for pattern in (private, private_op):
        found = {path.name for path in files if pattern.search(path.read_text())}
        assert found == {"_torch_internals.py"}
