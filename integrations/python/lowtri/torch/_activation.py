"""activate(): lowtri's kernels in the place of PyTorch's, for the whole process."""

import functools
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch

from lowtri.torch import _flash, _kernels, _multi_head
from lowtri.torch._stats import tally

# Each takes the stock kernel, then the arguments of the op.
_OVERRIDES: tuple[tuple[str, str, Callable[..., Any]], ...] = (
    ("scaled_dot_product_attention", "CompositeImplicitAutograd", _kernels.sdpa),
    ("_scaled_dot_product_flash_attention_for_cpu", "CPU", _kernels.fused_sdpa),
    ("_scaled_dot_product_flash_attention_for_cpu_backward", "CPU", _kernels.fused_sdpa_backward),
    ("_native_multi_head_attention", "CPU", _multi_head.attention),
    ("_native_multi_head_attention", "NestedTensorCPU", _multi_head.attention),
)
# What varlen_attn calls. PyTorch has these for GPUs alone.
_ADDITIONS: dict[str, Callable[..., Any]] = {
    "_flash_attention_forward": _flash.forward,
    "_flash_attention_forward_no_dropout_inplace": _flash.forward_into,
    "_flash_attention_backward": _flash.backward,
}

_lock = threading.Lock()
_libraries: list[Any] = []


def _with_stock(kernel: Callable[..., Any], stock: Any) -> Callable[..., Any]:
    def dispatched(keys: Any, *arguments: Any, **options: Any) -> Any:
        return kernel(functools.partial(stock.call_boxed, keys), *arguments, **options)

    return dispatched


def _register(library: Any) -> None:
    for name, key, kernel in _OVERRIDES:
        runs_at = "CPU" if key == "CompositeImplicitAutograd" else key
        stock = torch.library.get_kernel(f"aten::{name}", runs_at)
        library.impl(name, _with_stock(kernel, stock), key, with_keyset=True, allow_override=True)
    for name, kernel in _ADDITIONS.items():
        if hasattr(torch.ops.aten, name):
            library.impl(name, kernel, "CPU")


class Activation:
    """What activate() returns. As a context manager, it undoes that one call."""

    def __init__(self, was_active: bool) -> None:
        self._was_active = was_active

    def __enter__(self) -> None:
        if not _libraries:  # entered before, and left
            self._was_active = activate()._was_active

    def __exit__(self, *_exception: object) -> None:
        if not self._was_active:
            deactivate()


def activate() -> Activation:
    """Sends PyTorch's own attention to lowtri, on every thread, until deactivate().

    That covers scaled_dot_product_attention, nn.MultiheadAttention, the nn.Transformer layers,
    varlen_attn and compiled code. What lowtri does not serve goes to the stock kernel: see stats().
    Call it while no other thread is inside attention.
    """
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(
            f"lowtri.torch.activate() needs PyTorch 2.9 or later, not {torch.__version__}; "
            "lowtri.torch.scaled_dot_product_attention works with this one"
        )
    with _lock:
        if _libraries:
            return Activation(was_active=True)
        library = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            _register(library)
        _libraries.append(library)
        tally.intercepts = True
    return Activation(was_active=False)


def deactivate() -> None:
    """Puts PyTorch's kernels back. It does nothing if they are in place."""
    with _lock:
        tally.intercepts = False
        while _libraries:
            _libraries.pop()._destroy()
