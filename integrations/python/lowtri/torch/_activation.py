"""activate(): lowtri's kernels in the place of PyTorch's, for the whole process.

They are registered once and left in place, since another thread may be inside one at any time.
"""

import functools
import multiprocessing
import warnings
from collections.abc import Callable
from typing import Any

import torch

from lowtri import _context, _native
from lowtri import _torch_internals as internals
from lowtri._context import PRECISIONS, Precision
from lowtri._tensors import torch_symbol
from lowtri.torch import _flash, _kernels, _multi_head, _second_order
from lowtri.torch._recomputation import draws
from lowtri.torch._stats import hand_back
from lowtri.torch._switch import Activation, is_on, switch

_Kernel = Callable[..., Any]

# What varlen_attn calls. PyTorch has these for GPUs alone.
_ADDITIONS: dict[str, _Kernel] = {
    internals.FLASH_OP: _flash.forward,
    internals.FLASH_INTO_OP: _flash.forward_into,
}


def _for_the_extension(function: _Kernel, *leading: Any) -> _Kernel:
    return internals.hide_from_the_compiler(lambda *arguments: function(*leading, *arguments))


def _overriding(kernel: _Kernel, stock: Any) -> _Kernel:
    @internals.hide_from_the_compiler
    def dispatched(keys: Any, *arguments: Any, **options: Any) -> Any:
        return kernel(functools.partial(stock, keys), *arguments, **options)

    return dispatched


def _adding(kernel: _Kernel, name: str) -> _Kernel:
    @internals.hide_from_the_compiler
    def dispatched(*arguments: Any, **options: Any) -> Any:
        if not (is_on("fused") or switch.held):
            raise NotImplementedError(f"aten::{name} runs on the CPU only under activate()")
        return kernel(*arguments, **options)

    return dispatched


class _Inheritance:
    """Pickled along with each process that multiprocessing spawns, as a fork would inherit it."""

    def __reduce__(self) -> tuple[Callable[..., object], tuple[Any, ...]]:
        return (_inherit, (_context.activated_precision(),)) if switch.held else (object, ())


def _inherit(precision: Precision | None) -> _Inheritance:
    activate(precision=precision)
    return _Inheritance()


def _register_python_kernels() -> Any:
    library = torch.library.Library("aten", "IMPL")
    # PyTorch gives this warning once in a process, so the compiled kernels are spared it too.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        name = internals.MULTI_HEAD_OP
        for key in ("CPU", "NestedTensorCPU"):
            stock = torch.library.get_kernel(f"aten::{name}", key).call_boxed
            dispatched = _overriding(_multi_head.attention, stock)
            library.impl(name, dispatched, key, with_keyset=True, allow_override=True)
        for name, kernel in _ADDITIONS.items():
            if hasattr(torch.ops.aten, name):
                library.impl(name, _adding(kernel, name), "CPU")
        # On or off: only lowtri can have run its forward pass.
        library.impl(internals.FLASH_BACKWARD_OP, _flash.backward, "CPU")
    return library


def _register_compiled_kernels() -> None:
    for name, expected in internals.FUSED_ARGUMENTS.items():
        found = internals.argument_names(getattr(torch.ops.aten, name).default)
        if found != expected.split():
            raise RuntimeError(f"activate() does not know this PyTorch's {name}, of {found}")
    nothing_follows = (
        (internals.is_tracing, False),
        (internals.is_transformed, False),
        (internals.dispatch_mode_count, 0),
        (internals.dual_level, -1),
        (internals.is_profiled, False),
        (internals.may_fuse, True),
    )
    questions = (
        torch.overrides.has_torch_function_variadic,
        functools.partial(torch.is_autocast_enabled, "cpu"),
        nothing_follows,
        ((_context.entered.get, ()),),
    )
    # A node can take the hooks of any tensor, with no call into Python.
    with torch.inference_mode(False):
        hook_carrier = torch.empty(0, device="cpu", requires_grad=True)
    hook_carrier.register_hook(_native.on_gradient)
    answers = (
        _for_the_extension(_kernels.sdpa),
        _for_the_extension(is_on, "fused"),
        _for_the_extension(hand_back),
        _for_the_extension(_second_order.take_over_fused_node),
        hook_carrier,
    )
    _native.register_kernels(torch_symbol, _context.shared("default"), questions, answers)


def _intercept(intercepts: bool) -> None:
    function = internals.SDPA_BUILTIN
    _native.intercept(function, type(function).__basicsize__, intercepts)
    op = torch.ops.aten.scaled_dot_product_attention.default  # which exported programs call
    internals.wrap_op(op, _native.front_of if intercepts else lambda front: front.__self__)


@functools.cache
def _register() -> Any:
    library = _register_python_kernels()
    _register_compiled_kernels()
    draws.begin()
    _intercept(True)
    vars(multiprocessing.current_process())["_config"]["lowtri"] = _Inheritance()
    return library


def unregister() -> None:
    """For benchmarks of stock PyTorch. It may crash another thread that is inside attention."""
    internals.destroy(_register())
    _native.unregister_kernels()
    _intercept(False)
    _register.cache_clear()


def activate(*, precision: Precision | None = None) -> Activation:
    """Sends PyTorch's own attention to lowtri, on every thread, until deactivate().

    That covers scaled_dot_product_attention, nn.MultiheadAttention, the nn.Transformer layers,
    varlen_attn and compiled code. What lowtri does not serve goes to the stock kernel: see stats().
    Any thread may call it at any time. `with activate()` blocks may overlap, and lowtri stays on
    until the last has ended.

    Args:
        precision: That of every call that sets none, for as long as this activation lasts. A
            Context that was given a precision keeps it.
    """
    if precision is not None and precision not in PRECISIONS:
        raise ValueError(f"precision is {precision!r}, not one of {PRECISIONS}")
    with switch.lock:
        _context.shared(precision)  # any error in the environment comes before the switch
        _register()
    return Activation(precision)
