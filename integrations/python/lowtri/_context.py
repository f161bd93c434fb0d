"""Contexts: the ISA, threads and tuning profile that calls run with."""

import functools
import os
import threading
import warnings
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Literal, TypeAlias, TypedDict

from lowtri import _native
from lowtri._conversions import MAX_THREADS, integer

PRECISIONS = _native.precisions()
Precision: TypeAlias = Literal["default", "fast", "f32", "half"]  # those, for type checkers


class Profile(TypedDict):
    path: str
    status: Literal["loaded", "missing", "rejected"]
    reason: str


class Info(TypedDict):
    """What info() returns.

    `usable_isas` has the best first. `profile` has the keys `path`, `status` ("loaded", "missing"
    or "rejected") and `reason`, which says why it is not loaded.
    """

    version: str
    cpu: str
    isa: str
    usable_isas: list[str]
    threads: int
    precision: Precision
    profile: Profile


# Each gives the handle to run on, from the precision that activate() asks for, if it does.
_Chooser: TypeAlias = Callable[[Precision | None], object]
entered: ContextVar[tuple[_Chooser, ...]] = ContextVar("lowtri contexts", default=())

# That precision by thread, and under None for the other threads. It is replaced, never edited.
activated_precisions: dict[int | None, Precision | None] = {}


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
        precision: Precision | None = None,
    ) -> None:
        for name, value in (("isa", isa), ("precision", precision)):
            if not isinstance(value, str | None):
                raise TypeError(f"{name} must be a string, not {type(value).__name__}")
        if not isinstance(profile, str | bytes | os.PathLike | None):
            raise TypeError(f"profile must be a path, not {type(profile).__name__}")
        count = 0 if threads is None else integer("threads", threads, 1, MAX_THREADS)
        self._handle = _native.create_context(isa, os.fsencode(profile or ""), count, precision)
        self._profile, self._has_precision = profile, precision is not None
        self._twins: dict[Precision, Context] = {}
        _check_profile(_native.info(self._handle)["profile"])
        weakref.finalize(self, _save_recording, self._handle)  # at exit, if not before

    def _handle_at(self, precision: Precision | None) -> object:
        """A context that was given no precision takes that of activate()."""
        if precision is None or self._has_precision:
            return self._handle
        if precision not in self._twins:
            own = _native.info(self._handle)
            if own["precision"] == precision:
                return self._handle
            twin = Context(
                isa=own["isa"], threads=own["threads"], profile=self._profile, precision=precision
            )
            self._twins.setdefault(precision, twin)
        return self._twins[precision]._handle

    def __enter__(self) -> "Context":
        entered.set((*entered.get(), self._handle_at))
        return self

    def __exit__(self, *_exception: object) -> None:
        entered.set(entered.get()[:-1])


class Pinned:
    """Runs a block on the context that an earlier call had, whatever has been entered since."""

    def __init__(self, handle: object) -> None:
        self._handle = handle

    def __call__(self, _precision: Precision | None) -> object:
        return self._handle

    def __enter__(self) -> None:
        entered.set((*entered.get(), self))

    def __exit__(self, *_exception: object) -> None:
        entered.set(entered.get()[:-1])


def is_pinned() -> bool:
    return any(isinstance(innermost, Pinned) for innermost in entered.get()[-1:])


@functools.cache
def _default() -> Context:
    return Context()


@functools.cache
def shared(precision: Precision | None) -> object:
    """The handle of the process's own context, at another precision if one is given."""
    return _default()._handle_at(precision)


def activated_precision() -> Precision | None:
    precisions = activated_precisions
    return precisions.get(threading.get_ident(), precisions.get(None))


def current() -> object:
    choosers = entered.get()
    precision = activated_precision() if activated_precisions else None
    return choosers[-1](precision) if choosers else shared(precision)


def at_precision(precision: Precision) -> Pinned:
    return Pinned(current() if info()["precision"] == precision else shared(precision))


def info() -> Info:
    """The version, CPU, ISA, threads, precision and profile that a call made here would use."""
    return _native.info(current())
