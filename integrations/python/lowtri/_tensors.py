"""torch tensors, seen as NumPy arrays. Nothing here imports PyTorch unless the caller has."""

import ctypes
import functools
import sys
from typing import Any

import numpy as np

from lowtri._dtypes import Array, bfloat16, float8_e4m3fn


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


def as_array(name: str, tensor: Any) -> Array:
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise ValueError(f"{name} is on {tensor.device}, not the CPU")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"{name} requires grad, but this is a forward pass only: "
            "detach it, or call under torch.no_grad()"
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
    if not tensor.data_ptr():
        raise TypeError(f"{name} is a {type(tensor).__name__} with no memory of its own")
    return np.asarray(memory).view(dtype)


def empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    torch_dtype = next(key for key, value in _numpy_dtypes().items() if value == dtype)
    return sys.modules["torch"].empty(shape, dtype=torch_dtype, device="cpu")


def mark_written(tensor: Any) -> None:
    """Lets autograd notice that a tensor it saved has changed."""
    if not tensor.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def thread_count() -> int:
    return int(sys.modules["torch"].get_num_threads())


@functools.cache
def openmp_entry() -> int | None:
    """The address of GOMP_parallel in the runtime that PyTorch links, if it links one."""
    library = ctypes.CDLL(sys.modules["torch"]._C.__file__)
    entry = getattr(library, "GOMP_parallel", None)
    return None if entry is None else ctypes.cast(entry, ctypes.c_void_p).value
