"""torch tensors, seen as NumPy arrays. Nothing here imports PyTorch unless the caller has."""

import ctypes
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from lowtri import _native
from lowtri._dtypes import Array, bfloat16, float8_e4m3fn

OLDEST_TORCH = "2.10"

Function = TypeVar("Function", bound=Callable[..., Any])


def uncompiled(function: Function) -> Function:
    """Keeps torch.compile out of a function. It would turn the NumPy in there into PyTorch."""
    hidden: list[Function] = []

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        if not hidden and "torch._dynamo" in sys.modules:
            hidden.append(sys.modules["torch"].compiler.disable(function))
        return (hidden[0] if hidden else function)(*arguments, **keywords)

    return cast(Function, call)


@functools.cache
def _internals() -> Any:
    return importlib.import_module("lowtri._torch_internals")


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


@functools.cache
def _numpy_dtypes() -> dict[Any, np.dtype[Any]]:
    torch = sys.modules["torch"]
    shared = ("float64", "float32", "float16", "int64", "int32", "int16", "int8", "uint8", "bool")
    dtypes = {getattr(torch, name): np.dtype(name) for name in shared}
    return dtypes | {torch.bfloat16: bfloat16, torch.float8_e4m3fn: float8_e4m3fn}


class _Memory:
    """Lends a tensor's memory to NumPy. Tensor.numpy() would forbid resizing it ever after."""

    def __init__(self, tensor: Any, itemsize: int) -> None:
        self.owner = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (tensor.data_ptr(), False),
            "typestr": f"|V{itemsize}",
            "shape": tuple(tensor.shape),
            "strides": tuple([stride * itemsize for stride in tensor.stride()]),
        }


def _is_recorded() -> bool:
    """Whether a tracer is writing this thread's operations down, and would miss lowtri's."""
    make_fx = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(_internals().is_tracing() or (make_fx and make_fx.get_proxy_mode() is not None))


@functools.cache
def watch_test() -> Callable[[], bool]:
    """A quick test of whether any tracer, mode or transform follows this thread's operations."""
    internals = _internals()
    traces, transforms = internals.is_tracing, internals.is_transformed
    dispatch_modes, function_modes = internals.dispatch_mode_count, internals.has_function_mode
    dual_level = internals.dual_level

    def is_watched() -> bool:
        if dual_level() >= 0 or traces() or transforms() or dispatch_modes():
            return True
        return bool(function_modes() and _is_recorded())

    return is_watched


_NO_AUTOGRAD = "only lowtri.torch.attention on float caches records its gradient"


def refuse_derivatives(name: str, tensor: Any, because: str = _NO_AUTOGRAD) -> None:
    """Raises if a derivative is being taken through this tensor, since lowtri would drop it."""
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise ValueError(
            f"{name} requires grad, but {because}. For inference, detach it or call under "
            "torch.no_grad()"
        )
    refuse_tangent(name, tensor)


def refuse_tangent(name: str, tensor: Any) -> None:
    torch = sys.modules["torch"]
    # vmap's wrapper cannot be asked. It has no memory either, so it is refused or taken apart.
    mapped = _internals().is_mapped(tensor)
    if not mapped and torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise ValueError(f"{name} has a tangent, but lowtri has no forward derivative: detach it")


def check_listed(name: str, values: Any) -> None:
    """NumPy reads the tensors in a list by itself, and would drop their tangents."""
    if sys.modules.get("torch") and watch_test()():
        for value in values:
            if is_tensor(value):
                as_array(name, value)
            elif isinstance(value, list | tuple):
                check_listed(name, value)


def as_array(name: str, tensor: Any) -> Array:
    torch = sys.modules["torch"]
    introduce_torch()
    if not tensor.is_cpu:
        raise ValueError(f"{name} is on {tensor.device}, not the CPU")
    refuse_derivatives(name, tensor)
    if watch_test()() and _is_recorded():
        raise ValueError(
            f"{name} is being traced, and the trace would leave this call out: "
            "use lowtri.torch.attention, which can be traced"
        )
    dtype = _numpy_dtypes().get(tensor.dtype)
    if dtype is None:
        raise TypeError(f"{name} has the unsupported type {tensor.dtype}")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        raise TypeError(f"{name} must be a plain dense tensor")
    if tensor.numel() == 0:
        return np.empty(tensor.shape, dtype)
    try:
        memory = _Memory(tensor, dtype.itemsize)
    except RuntimeError as error:
        raise TypeError(f"{name} has no memory of its own: {error}") from None
    if tensor.data_ptr() == tensor.storage_offset() * dtype.itemsize:
        raise TypeError(f"{name} is a {type(tensor).__name__} with no memory of its own")
    return np.asarray(memory).view(dtype)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    torch_dtype = next(key for key, value in _numpy_dtypes().items() if value == dtype)
    return sys.modules["torch"].empty(shape, dtype=torch_dtype, device="cpu")


def empty_output(q: Any, width: int, token_major: bool, dtype: Any = None) -> Any:
    order = (0, 2, 1, 3) if token_major and q.ndim == 4 else range(q.ndim)
    return sys.modules["torch"].empty_permuted(
        (*q.shape[:-1], width), tuple(order), dtype=dtype or q.dtype, device=q.device
    )


def mark_written(value: Any) -> None:
    """Lets autograd notice that a tensor it saved has changed. Arrays and None need nothing."""
    if value is not None and not isinstance(value, np.ndarray) and not value.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(value)


def torch_symbol(name: str) -> int:
    """The address of a function in PyTorch or in a library that it links, or zero."""
    entry = getattr(ctypes.CDLL(_internals().EXTENSION_PATH), name, None)
    return 0 if entry is None else ctypes.cast(entry, ctypes.c_void_p).value or 0


@functools.cache
def introduce_torch() -> None:
    """From here on, the extension reads plain tensors itself and runs on PyTorch's threads."""
    torch = sys.modules["torch"]
    if torch.__version__ < OLDEST_TORCH:  # which compares as a version does
        raise ImportError(f"lowtri needs PyTorch {OLDEST_TORCH} or later, not {torch.__version__}")
    _native.use_openmp(torch_symbol("GOMP_parallel"))
    _native.use_torch(
        torch.Tensor,
        torch.nn.Parameter,
        torch.Tensor.__dlpack_c_exchange_api__,
        torch.empty_like,
        {"dtype": torch.float32},
        watch_test(),
        torch.is_grad_enabled,
        torch.get_num_threads,
    )
