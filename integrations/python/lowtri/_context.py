"""Contexts: the ISA, threads and tuning profile that calls run with."""

import functools
import os
import warnings
import weakref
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
    precision: str
    profile: Profile


_entered: ContextVar[tuple[object, ...]] = ContextVar("lowtri contexts", default=())


@functools.cache
def _warn_once(message: str) -> None:
    """The filters of `warnings` forget what they have shown whenever a library changes them."""
    warnings.warn(f"lowtri: {message}", RuntimeWarning, stacklevel=2)


def _check_profile(profile: Profile) -> None:
    if profile["status"] == "rejected":
        _warn_once(
            f"the profile {profile['path']} is rejected, so attention runs untuned: "
            f"{profile['reason']}. Remove it and run lowtri-tune, or name another in LOWTRI_PROFILE"
        )


def _save_recording(handle: object) -> None:
    if failure := _native.save_recording(handle):
        _warn_once(f"{failure}. Run again with LOWTRI_RECORD set to a file that stays writable")


class Context:
    """Serves the calls that this thread or task makes inside `with context:`.

    What is left unset comes from LOWTRI_ISA, LOWTRI_THREADS, LOWTRI_PROFILE and LOWTRI_PRECISION,
    then the machine. `precision` is that of the calls that ask for none.

    Making one takes milliseconds, so keep it. Any number of threads may enter it at once.
    """

    def __init__(
        self,
        *,
        isa: str | None = None,
        threads: int | None = None,
        profile: str | os.PathLike[str] | None = None,
        precision: Literal["default", "fast", "f32", "half"] | None = None,
    ) -> None:
        for name, value in (("isa", isa), ("precision", precision)):
            if not isinstance(value, str | None):
                raise TypeError(f"{name} must be a string, not {type(value).__name__}")
        if not isinstance(profile, str | bytes | os.PathLike | None):
            raise TypeError(f"profile must be a path, not {type(profile).__name__}")
        count = 0 if threads is None else integer("threads", threads, 1, MAX_THREADS)
        self._handle = _native.create_context(isa, os.fsencode(profile or ""), count, precision)
        _check_profile(_native.info(self._handle)["profile"])
        weakref.finalize(self, _save_recording, self._handle)  # at exit, if not before

    def __enter__(self) -> "Context":
        _entered.set((*_entered.get(), self._handle))
        return self

    def __exit__(self, *_exception: object) -> None:
        _entered.set(_entered.get()[:-1])


@functools.cache
def _default() -> Context:
    return Context()


def current() -> object:
    entered = _entered.get()
    return entered[-1] if entered else _default()._handle


def info() -> Info:
    """The version, CPU, ISA, threads, precision and profile that a call made here would use."""
    return _native.info(current())
