"""Whether activate() is on. Its kernels stay registered for good, and each call asks is_on()."""

import threading
from typing import Literal

from lowtri.torch._recomputation import as_in_the_forward_pass


class _Switch:
    """On while any activation holds it."""

    def __init__(self) -> None:
        self.held = False
        self.lock = threading.RLock()
        self.calls = 0  # of activate(), that no `with` has taken over
        self.era = 0  # how often deactivate() has ended those
        self.blocks: list[tuple[Activation, int]] = []  # each with its thread

    def settle(self) -> None:
        self.held = bool(self.calls or self.blocks)


switch = _Switch()


def is_on(depth: Literal["top", "fused"], permitted: bool = True, drops: bool = False) -> bool:
    """Whether this call is lowtri's. Ask once a call, since another thread may switch.

    `permitted` is what the caller's other settings say, which a recomputation overrules too.
    `drops` is whether the call has dropout.
    """
    return as_in_the_forward_pass(switch.held and permitted, depth, drops)


class Activation:
    """What activate() returns. As a context manager, it undoes that one call."""

    def __init__(self) -> None:
        with switch.lock:
            self._era: int | None = switch.era
            switch.calls += 1
            switch.settle()

    def __enter__(self) -> None:
        with switch.lock:
            switch.blocks.append((self, threading.get_ident()))
            switch.calls -= self._era == switch.era
            self._era = None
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
        switch.calls = 0
        switch.era += 1
        switch.blocks = [block for block in switch.blocks if block[1] != threading.get_ident()]
        switch.settle()
