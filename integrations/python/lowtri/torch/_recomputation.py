"""A checkpoint's second run takes the kernels that its first run took.

PyTorch's kernels save other tensors than lowtri's, and drop other weights. Yet backward() may come
after a `with activate()` block has ended, or inside one that the forward pass did not have. So
each region that may run again keeps a log of its calls. There are two kinds of region: an
autograd.Function, as reentrant checkpoints and compiled graphs are, and PyTorch's record of a
non-reentrant checkpoint, which its saved-tensor hooks refer to.
"""

import inspect
import sys
import weakref
from collections.abc import Hashable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch
from torch._C import _autograd, _current_graph_task_id, _is_fwd_grad_enabled
from torch.autograd.function import FunctionCtx
from torch.utils.checkpoint import _CheckpointFrame


class _Log:
    """Whether each call in a region was lowtri's."""

    def __init__(self) -> None:
        self.calls: list[bool] = []
        self._runs: dict[Hashable, Iterator[bool]] = {}

    def replay(self, run: Hashable) -> bool:
        if not self.calls:  # the region ran before the first activate()
            return False
        # A backward pass may make more calls than its forward pass made.
        return next(self._runs.setdefault(run, iter(self.calls)), self.calls[-1])


def _log_of(region: Any, depth: str) -> _Log:
    log: _Log = vars(region).setdefault(f"_lowtri_{depth}_log", _Log())
    return log


def _pack_hooks() -> list[Any]:
    """This thread's, innermost first. PyTorch shows only the top of the stack."""
    stack = []
    while hooks := _autograd._top_saved_tensors_default_hooks(True):
        stack.append(hooks)
        _autograd._pop_saved_tensors_default_hooks()
    for hooks in reversed(stack):
        _autograd._push_saved_tensors_default_hooks(*hooks)
    return [pack for pack, _ in stack]


def _checkpoints() -> Iterator[tuple[Any, Hashable | None]]:
    """Each open non-reentrant checkpoint. One that runs again comes with a name for that run."""
    for hook in _pack_hooks():
        if getattr(hook, "__module__", None) != _CheckpointFrame.__module__:
            continue
        for cell in inspect.unwrap(hook).__closure__ or ():
            held = cell.cell_contents
            if isinstance(held, _CheckpointFrame):
                yield held, None
            elif isinstance(held, weakref.ref) and isinstance(held(), _CheckpointFrame):
                yield held(), hook


def _takes_ctx(code: CodeType) -> bool:
    return code.co_argcount > 0 and code.co_varnames[0] == "ctx"


def _functions(in_backward: Any) -> Iterator[Any]:
    """The ctx of each autograd.Function whose forward() is running."""
    found = {in_backward}
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        ctx = frame.f_locals.get("ctx") if _takes_ctx(frame.f_code) else None
        if isinstance(ctx, FunctionCtx) and ctx not in found:
            found.add(ctx)
            yield ctx
        frame = frame.f_back


def _keeps_a_log(node: Any) -> bool:
    if not isinstance(node, FunctionCtx):
        return False
    forward = inspect.unwrap(node._forward_cls.forward)
    return inspect.isfunction(forward) and _takes_ctx(forward.__code__)


def as_in_the_forward_pass(is_on: bool, depth: str) -> bool:
    """`is_on`, unless this call repeats an earlier one.

    Each depth of kernels has its own log, since only one of the runs may reach the lower.
    """
    # Forward-mode differentiation is off inside a Function's forward(), and in inference mode.
    in_function = not (_is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    backward_pass = _current_graph_task_id()
    if not (in_function or backward_pass >= 0 or _autograd._top_saved_tensors_default_hooks(True)):
        return is_on

    node = torch._C._current_autograd_node()
    first_runs = list(_functions(node)) if in_function else []
    for checkpoint, run in _checkpoints():
        if run is not None:
            is_on = _log_of(checkpoint, depth).replay(run)
            break
        first_runs.append(checkpoint)
    else:
        if _keeps_a_log(node):
            is_on = _log_of(node, depth).replay(backward_pass)
    for region in first_runs:
        _log_of(region, depth).calls.append(is_on)
    return is_on
