"""Whether activate() is on. Its kernels stay registered for good, and ask at each call."""

import threading
from typing import Literal

from lowtri import _context, _native
from lowtri._context import Precision
from lowtri.torch._recomputation import Choice, as_in_the_forward_pass


class _Switch:
    """On while any activation holds it."""

    def __init__(self) -> None:
        self.held = False
        self.lock = threading.RLock()
        self.calls: list[Activation] = []  # those that no `with` has taken over
        self.blocks: list[tuple[Activation, int]] = []  # each with its thread

    def _precision(self, thread: int | None) -> Precision | None:
        """The latest that was named. A thread with blocks of its own heeds no other thread's."""
        blocks = [each for each, owner in self.blocks if thread in (owner, None)]
        named = (each.precision for each in reversed(self.calls + blocks) if each.precision)
        return next(named, None)

    def settle(self) -> None:
        self.held = bool(self.calls or self.blocks)
        threads = {None, *(thread for _, thread in self.blocks)} if self.held else set()
        precisions = {thread: self._precision(thread) for thread in threads}
        _context.activated_precisions = precisions if any(precisions.values()) else {}
        _native.switch_to({thread: _context.shared(each) for thread, each in precisions.items()})


switch = _Switch()


def is_on(depth: Literal["top", "fused"], permitted: bool = True, drops: bool = False) -> Choice:
    """This call's context, or False if it is PyTorch's.

    Ask once a call, since another thread may switch.
    `permitted` is what the caller's other settings say, which a recomputation overrules too.
    `drops` is whether the call has dropout.
    """
    return as_in_the_forward_pass(switch.held and permitted and _context.current(), depth, drops)


class Activation:
    """What activate() returns. As a context manager, it undoes that one call."""

    def __init__(self, precision: Precision | None) -> None:
        self.precision = precision
        with switch.lock:
            switch.calls.append(self)
            switch.settle()

    def __enter__(self) -> None:
        with switch.lock:
            switch.blocks.append((self, threading.get_ident()))
            switch.calls = [each for each in switch.calls if each is not self]
            switch.settle()

    def __exit__(self, *_exception: object) -> None:
        with switch.lock:
            # A generator's block may end on another thread than it began on.
            own = [block for block in switch.blocks if block[0] is self]
            here = self, threading.get_ident()
            if own:
                switch.blocks.remove(here if here in own else own[0])
            switch.settle()


def deactivate() -> None:
    """Ends every activate(), except the `with` blocks that other threads are inside."""
    with switch.lock:
        switch.calls = []
        switch.blocks = [block for block in switch.blocks if block[1] != threading.get_ident()]
        switch.settle()
