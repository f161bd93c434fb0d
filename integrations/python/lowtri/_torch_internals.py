"""Every private name of PyTorch's that the package's Python uses, each with a test of its own.

Import it only once the program has imported PyTorch.
"""

import functools
import inspect
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch._C import _autograd, _functorch
from torch.autograd import forward_ad
from torch.utils.checkpoint import _CheckpointFrame

EXTENSION_PATH: str = torch._C.__file__

# ---- What follows this thread's operations. The extension calls these too, so they run no Python.

is_tracing = torch._C._is_tracing
is_transformed = torch._C._are_functorch_transforms_active
dispatch_mode_count = torch._C._len_torch_dispatch_stack
has_function_mode = torch._C._is_torch_function_mode_enabled
is_profiled = _autograd._profiler_enabled
may_fuse = torch._C._get_flash_sdp_enabled
dual_level = functools.partial(getattr, forward_ad, "_current_level")  # -1 outside any


def has_dual_level() -> bool:
    """In a form that the compiler can trace."""
    return bool(forward_ad._current_level >= 0)


is_mapped = _functorch.is_batchedtensor
is_wrapped = _functorch.is_functorch_wrapped_tensor

# ---- Autograd

backward_pass_id = torch._C._current_graph_task_id  # -1 outside any
current_node = torch._C._current_autograd_node
next_node_number = _autograd._get_sequence_nr
allows_tangents = torch._C._is_fwd_grad_enabled
top_saved_tensor_hooks = functools.partial(_autograd._top_saved_tensors_default_hooks, True)


def node_number(node: Any) -> int:
    return int(node._sequence_nr())


def pack_hooks() -> list[Any]:
    """This thread's, innermost first. PyTorch shows only the top of the stack."""
    stack = []
    while hooks := top_saved_tensor_hooks():
        stack.append(hooks)
        _autograd._pop_saved_tensors_default_hooks()
    for hooks in reversed(stack):
        _autograd._push_saved_tensors_default_hooks(*hooks)
    return [pack for pack, _ in stack]


def open_checkpoints() -> Iterator[tuple[Any, Hashable | None]]:
    """The non-reentrant ones. One that runs again comes with a name for that run."""
    for hook in pack_hooks():
        if getattr(hook, "__module__", None) != _CheckpointFrame.__module__:
            continue
        for cell in inspect.unwrap(hook).__closure__ or ():
            held = cell.cell_contents
            if isinstance(held, _CheckpointFrame):
                yield held, None
            elif isinstance(held, weakref.ref) and isinstance(held(), _CheckpointFrame):
                yield held(), hook


def saved_by(node: Any, *names: str) -> list[Any]:
    return [getattr(node, f"_saved_{name}") for name in names]


def below_autograd(op: Any, keys: Any, *arguments: Any, **options: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return op.redispatch(keys & torch._C._after_autograd_keyset, *arguments, **options)


def reshaped_as_no_view(tensor: Tensor, shape: tuple[int, ...]) -> Tensor:
    whole: Tensor = torch.ops.aten._unsafe_view(tensor, shape)
    return whole


# ---- Memory and modules

without_memory = Tensor._make_wrapper_subclass


def users_of(tensor: Tensor) -> int:
    """Grows by one for each tensor on the same memory."""
    return int(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata))


def pre_hooks(module: Any) -> list[Any]:
    return list(module._forward_pre_hooks.values())


# ---- Nested tensors


def nested_layout(nested: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The sizes, strides and offsets of its members."""
    sizes, strides = nested._nested_tensor_size(), nested._nested_tensor_strides()
    return sizes, strides, nested._nested_tensor_storage_offsets()


nested_view = torch._nested_view_from_buffer

# ---- The compiler and the dispatcher


def hide_from_the_compiler(function: Callable[..., Any]) -> Callable[..., Any]:
    """It would trace a kernel that runs between graphs. compiler.disable takes seconds to load."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def run_only_while_compiling(function: Callable[..., Any]) -> None:
    """torch.compiler.assume_constant_result, without the seconds that importing it takes."""
    vars(function)["_dynamo_marked_constant"] = True


SDPA_BUILTIN = torch._C._nn.scaled_dot_product_attention

# The aten ops that activate() gives kernels. The compiled ones take their arguments by place.
_FUSED = "_scaled_dot_product_flash_attention_for_cpu"
_FUSED_OPTIONS = "dropout_p is_causal attn_mask scale"
FUSED_ARGUMENTS = {
    _FUSED: f"query key value {_FUSED_OPTIONS}",
    f"{_FUSED}_backward": f"grad_out query key value out logsumexp {_FUSED_OPTIONS}",
}
MULTI_HEAD_OP = "_native_multi_head_attention"
FLASH_OP, FLASH_BACKWARD_OP = "_flash_attention_forward", "_flash_attention_backward"
FLASH_INTO_OP = "_flash_attention_forward_no_dropout_inplace"  # which older versions lack


def argument_names(op: Any) -> list[str]:
    return [argument.name for argument in op._schema.arguments]


def wrap_op(op: Any, wrapper: Callable[[Any], Any]) -> None:
    """Replaces the function through which Python's calls of an op enter the dispatcher."""
    op._op = wrapper(op._op)


def destroy(library: Any) -> None:
    library._destroy()
