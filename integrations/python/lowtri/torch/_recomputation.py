"""A checkpoint's second run takes the kernels and the precision that its first run took.

PyTorch's kernels save other tensors than lowtri's, and drop other weights. Yet backward() may come
after a `with activate()` block has ended, or inside one that the forward pass did not have. So
each region that may run again keeps a log of its calls. There are two kinds of region: an
autograd.Function, as reentrant checkpoints and compiled graphs are, and PyTorch's record of a
non-reentrant checkpoint, which its saved-tensor hooks refer to.

Other checkpoints have nowhere to keep a log, or recompute in another order. But to repeat dropout
they must restore the generator, whose state then names the call.
"""

import ctypes
import sys
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

import torch
from torch.autograd.function import FunctionCtx

from lowtri import _context, _native
from lowtri import _torch_internals as internals

# A call's choice is the handle of the context that served it, or False for PyTorch's kernel.
Choice: TypeAlias = object

_native.use_regions(
    ((internals.backward_pass_id, -1), (internals.top_saved_tensor_hooks, None)),
    ((internals.allows_tangents, True),),
    ((torch.is_inference_mode_enabled, True),),
)


class _Log:
    """The choice of each call in a region."""

    def __init__(self) -> None:
        self.calls: list[Choice] = []
        self._runs: dict[Hashable, Iterator[Choice]] = {}

    def replay(self, run: Hashable) -> Choice:
        if not self.calls:  # the region ran before the first activate()
            return False
        # A backward pass may make more calls than its forward pass made.
        return next(self._runs.setdefault(run, iter(self.calls)), self.calls[-1])


def _log_of(region: Any, depth: str) -> _Log:
    log: _Log = vars(region).setdefault(f"_lowtri_{depth}_log", _Log())
    return log


class _Draw(NamedTuple):
    thread: threading.Thread
    nodes: range  # the numbers of that thread's autograd nodes, from activation to the call
    choice: Choice


class _Draws:
    """The latest calls with dropout, by the generator's state before each."""

    MOST_STATES, MOST_FROM_ONE_STATE = 2**14, 64

    def __init__(self) -> None:
        self._calls: OrderedDict[int, list[_Draw]] = OrderedDict()
        self._this_thread = threading.local()
        self._last_forgotten: Choice = False

    def begin(self) -> None:
        """The nodes that exist by now ran on PyTorch's kernels, unless one is still running."""
        self._calls.clear()
        self._this_thread.first_node = 0 if _in_a_function() else internals.next_node_number()

    def note(self, choice: Choice) -> None:
        nodes = range(getattr(self._this_thread, "first_node", 0), internals.next_node_number())
        state, call = _generator_state(), _Draw(threading.current_thread(), nodes, choice)
        self._calls[state] = [*self._calls.pop(state, ()), call][-self.MOST_FROM_ONE_STATE :]
        if len(self._calls) > self.MOST_STATES:
            self._last_forgotten = self._calls.popitem(last=False)[1][-1].choice

    def replay(self, node: Any) -> Choice:
        number, calls = internals.node_number(node), self._calls.get(_generator_state(), ())
        found = [call for call in calls if number >= call.nodes.start]
        if not found:
            return self._last_forgotten
        # A seed may be used again: take the first call after the node was made.
        later = (call for call in found if call.thread is found[-1].thread and number in call.nodes)
        return next(later, found[-1]).choice


def _in_a_function() -> bool:
    """Forward-mode differentiation is off inside a Function's forward(), and in inference mode."""
    return not (internals.allows_tangents() or torch.is_inference_mode_enabled())


def _generator_state() -> int:
    state = torch.get_rng_state()  # numpy() would fail under torch.func
    return hash(ctypes.string_at(state.data_ptr(), state.nbytes))


draws = _Draws()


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


def as_in_the_forward_pass(choice: Choice, depth: str, drops: bool = False) -> Choice:
    """`choice`, unless this call repeats an earlier one.

    Each depth of kernels has its own log, since only one of the runs may reach the lower.
    """
    if not (drops or _native.may_repeat()):
        return choice

    node = internals.current_node()
    first_runs = list(_functions(node)) if _in_a_function() else []
    for checkpoint, run in internals.open_checkpoints():
        if run is not None:
            choice = _log_of(checkpoint, depth).replay(run)
            break
        first_runs.append(checkpoint)
    else:
        if drops and node is not None:
            choice = draws.replay(node)
        elif isinstance(node, FunctionCtx) and (log := _log_of(node, depth)).calls:
            choice = log.replay(internals.backward_pass_id())
    if drops:
        draws.note(choice)
    for region in first_runs:
        _log_of(region, depth).calls.append(choice)
    return choice


def first_context() -> _context.Pinned:
    """The current context, or if this call repeats or differentiates another, that call's."""
    context = _context.current()
    if not _context.is_pinned():
        context = as_in_the_forward_pass(context, "context") or context
    return _context.Pinned(context)
