"""A checkpoint's second run takes the kernels that its first run took.

PyTorch's kernels save other tensors than lowtri's, and drop other weights. Yet backward() may come
after a `with activate()` block has ended, or inside one that the forward pass did not have. So
each region that may run again keeps a log of its calls. There are two kinds of region: an
autograd.Function, as reentrant checkpoints and compiled graphs are, and PyTorch's record of a
non-reentrant checkpoint, which its saved-tensor hooks refer to.

A Function whose forward() is given no ctx has nowhere to keep a log. Either kernel suits it, except
for dropout, and to repeat dropout it must restore the generator, whose state then names the call.
"""

import ctypes
import inspect
import sys
import threading
import weakref
from collections import deque
from collections.abc import Hashable, Iterator
from types import FrameType
from typing import Any, NamedTuple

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


class _Draw(NamedTuple):
    state: int  # of the generator, before the call
    thread: threading.Thread
    nodes: range  # the numbers of that thread's autograd nodes that may have made the call
    is_on: bool


class _Draws:
    """The latest calls with dropout in any Function."""

    def __init__(self) -> None:
        self._calls: deque[_Draw] = deque(maxlen=2**14)
        self._this_thread = threading.local()

    def begin(self) -> None:
        """The nodes that exist by now ran on PyTorch's kernels, unseen."""
        self._this_thread.first_node = _autograd._get_sequence_nr()

    def note(self, is_on: bool) -> None:
        nodes = range(getattr(self._this_thread, "first_node", 0), _autograd._get_sequence_nr())
        self._calls.append(_Draw(_generator_state(), threading.current_thread(), nodes, is_on))

    def replay(self, node: Any) -> bool:
        state, number, calls = _generator_state(), node._sequence_nr(), self._calls.copy()
        found = [call for call in calls if call.state == state and number in call.nodes]
        if not found:  # unseen, or forgotten and then most like the oldest
            return len(calls) == calls.maxlen and calls[0].is_on
        # A seed may be used again: take the first call after the node was made.
        return next(call.is_on for call in found if call.thread is found[-1].thread)


def _generator_state() -> int:
    state = torch.get_rng_state()  # numpy() would fail under torch.func
    return hash(ctypes.string_at(state.data_ptr(), state.nbytes))


draws = _Draws()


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


def _functions(in_backward: Any) -> Iterator[Any]:
    """The ctx of each autograd.Function whose forward() is running."""
    found = set()
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        ctx = frame.f_locals.get("ctx") if frame.f_code.co_varnames[:1] == ("ctx",) else None
        if isinstance(ctx, FunctionCtx) and ctx not in found:
            if ctx is in_backward:
                return
            found.add(ctx)
            yield ctx
        frame = frame.f_back


def as_in_the_forward_pass(is_on: bool, depth: str, drops: bool) -> bool:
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
        if isinstance(node, FunctionCtx) and _log_of(node, depth).calls:
            is_on = _log_of(node, depth).replay(backward_pass)
        elif drops and node is not None:
            is_on = draws.replay(node)
    if drops and in_function:
        draws.note(is_on)
    for region in first_runs:
        _log_of(region, depth).calls.append(is_on)
    return is_on
