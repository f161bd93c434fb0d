"""activate(): lowtri's kernels in the place of PyTorch's, for the whole process.

They are registered once and left in place, since another thread may be inside one at any time.
"""

import functools
import multiprocessing
import warnings
from collections.abc import Callable
from typing import Any

import torch

from lowtri.torch import _flash, _kernels, _multi_head
from lowtri.torch._recomputation import draws
from lowtri.torch._switch import Activation, is_on, switch

_Kernel = Callable[..., Any]

# Each takes the stock kernel, then the arguments of the op, and asks is_on().
_OVERRIDES: tuple[tuple[str, str, _Kernel], ...] = (
    ("scaled_dot_product_attention", "CompositeImplicitAutograd", _kernels.sdpa),
    ("_scaled_dot_product_flash_attention_for_cpu", "CPU", _kernels.fused_sdpa),
    ("_scaled_dot_product_flash_attention_for_cpu_backward", "CPU", _kernels.fused_sdpa_backward),
    ("_native_multi_head_attention", "CPU", _multi_head.attention),
    ("_native_multi_head_attention", "NestedTensorCPU", _multi_head.attention),
)
# What varlen_attn calls. PyTorch has these for GPUs alone.
_ADDITIONS: dict[str, _Kernel] = {
    "_flash_attention_forward": _flash.forward,
    "_flash_attention_forward_no_dropout_inplace": _flash.forward_into,
}


def _hidden_from_the_compiler(kernel: _Kernel) -> _Kernel:
    """It would trace a kernel that runs between graphs. compiler.disable takes seconds to load."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(kernel.__code__, frames._FrameExecStrategy(skip, skip))
    return kernel


def _overriding(kernel: _Kernel, stock: Any) -> _Kernel:
    @_hidden_from_the_compiler
    def dispatched(keys: Any, *arguments: Any, **options: Any) -> Any:
        return kernel(functools.partial(stock, keys), *arguments, **options)

    return dispatched


def _adding(kernel: _Kernel, name: str) -> _Kernel:
    @_hidden_from_the_compiler
    def dispatched(*arguments: Any, **options: Any) -> Any:
        if not (is_on("fused") or switch.held):
            raise NotImplementedError(f"aten::{name} runs on the CPU only under activate()")
        return kernel(*arguments, **options)

    return dispatched


class _Inheritance:
    """Pickled along with each process that multiprocessing spawns, as a fork would inherit it."""

    def __reduce__(self) -> tuple[Callable[[], object], tuple[()]]:
        return (_inherit if switch.held else object), ()


def _inherit() -> _Inheritance:
    activate()
    return _Inheritance()


@functools.cache
def _register() -> Any:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for name, key, kernel in _OVERRIDES:
            runs_at = "CPU" if key == "CompositeImplicitAutograd" else key
            stock = torch.library.get_kernel(f"aten::{name}", runs_at).call_boxed
            dispatched = _overriding(kernel, stock)
            library.impl(name, dispatched, key, with_keyset=True, allow_override=True)
        for name, kernel in _ADDITIONS.items():
            if hasattr(torch.ops.aten, name):
                library.impl(name, _adding(kernel, name), "CPU")
        # On or off: only lowtri can have run its forward pass.
        library.impl("_flash_attention_backward", _flash.backward, "CPU")
    vars(multiprocessing.current_process())["_config"]["lowtri"] = _Inheritance()
    draws.begin()
    return library


def unregister() -> None:
    """For benchmarks of stock PyTorch. It may crash another thread that is inside attention."""
    _register()._destroy()
    _register.cache_clear()


def activate() -> Activation:
    """Sends PyTorch's own attention to lowtri, on every thread, until deactivate().

    That covers scaled_dot_product_attention, nn.MultiheadAttention, the nn.Transformer layers,
    varlen_attn and compiled code. What lowtri does not serve goes to the stock kernel: see stats().
    Any thread may call it at any time. `with activate()` blocks may overlap, and lowtri stays on
    until the last has ended.
    """
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(
            f"lowtri.torch.activate() needs PyTorch 2.9 or later, not {torch.__version__}; "
            "lowtri.torch.scaled_dot_product_attention works with this one"
        )
    with switch.lock:
        _register()
    return Activation()
