"""Contexts: the ISA, threads and tuning profile that calls run with."""

import functools
import os
from contextvars import ContextVar
from typing import Literal, TypedDict

from lowtri import _native
from lowtri._arguments import MAX_THREADS, integer


class Profile(TypedDict):
    path: str
    status: Literal["loaded", "missing", "rejected"]
    reason: str


class Info(TypedDict):
    version: str
    cpu: str
    isa: str
    usable_isas: list[str]
    threads: int
    profile: Profile


_entered: ContextVar[tuple[object, ...]] = ContextVar("lowtri contexts", default=())


class Context:
    """Serves the calls that this thread or task makes inside `with context:`.

    What is left unset comes from LOWTRI_ISA, LOWTRI_THREADS and LOWTRI_PROFILE, then the machine.
    Making one takes milliseconds, so keep it. Any number of threads may enter it at once.
    """

    def __init__(
        self,
        *,
        isa: str | None = None,
        threads: int | None = None,
        profile: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(isa, str | None):
            raise TypeError(f"isa must be a string, not {type(isa).__name__}")
        if not isinstance(profile, str | bytes | os.PathLike | None):
            raise TypeError(f"profile must be a path, not {type(profile).__name__}")
        count = 0 if threads is None else integer("threads", threads, 1, MAX_THREADS)
        self._handle = _native.create_context(isa, os.fsencode(profile or ""), count)

    def __enter__(self) -> "Context":
        _entered.set((*_entered.get(), self._handle))
        return self

    def __exit__(self, *_exception: object) -> None:
        _entered.set(_entered.get()[:-1])


@functools.cache
def _default() -> object:
    return Context()._handle


def current() -> object:
    entered = _entered.get()
    return entered[-1] if entered else _default()


def info() -> Info:
    """The version, CPU, ISA, thread count and tuning profile that a call made here would use."""
    return _native.info(current())
