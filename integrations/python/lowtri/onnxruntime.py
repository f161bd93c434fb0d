"""Runs the attention of unedited ONNX models on lowtri, as a provider of ONNX Runtime."""

import contextlib
import copy
import ctypes
import functools
import json
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import onnxruntime

__all__ = ["InferenceSession", "Verdict", "library_path", "register", "report"]

_NAME = "lowtri"
_CPU = "CPUExecutionProvider"
_OLDEST_RUNTIME = (1, 26)  # known to find a plug-in by its name
_Provider = tuple[str, Mapping[Any, Any]]
_NOT_ADDED = (
    "lowtri: no attention was taken, because sess_options has providers of its own, which adding "
    "lowtri would replace. Name them in `providers` instead"
)
_Listener = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_registering = threading.Lock()
_saving = threading.Lock()


class Verdict(TypedDict):
    """What became of a Softmax or an attention node.

    `reason` says why it was not taken. `fused` names the nodes that lowtri computes as one.
    """

    node: str
    operator: str
    taken: bool
    reason: str
    fused: list[str]


_verdicts: "weakref.WeakKeyDictionary[Any, list[Verdict]]" = weakref.WeakKeyDictionary()


def library_path() -> str:
    """The provider's file, which C and C++ hosts can register too."""
    for path in Path(__file__).parent.glob("*lowtri-onnxruntime.*"):
        if path.is_file():
            return str(path)
    raise FileNotFoundError(f"lowtri's provider is missing beside {__file__}. Reinstall lowtri")


def register() -> str:
    """Makes the provider known to ONNX Runtime, once, and returns its name for `providers`."""
    version = onnxruntime.__version__
    if tuple(map(int, version.split(".")[:2])) < _OLDEST_RUNTIME:
        raise RuntimeError(f"lowtri needs onnxruntime 1.26 or newer, and this is {version}")
    with _registering:
        if all(device.ep_name != _NAME for device in onnxruntime.get_ep_devices()):
            onnxruntime.register_execution_provider_library(_NAME, library_path())
    return _NAME


def InferenceSession(
    path_or_bytes: str | bytes | os.PathLike[str],
    sess_options: Any = None,
    providers: Sequence[str | _Provider] | None = None,
    provider_options: Sequence[Mapping[Any, Any]] | None = None,
    **kwargs: Any,
) -> Any:
    """Takes the arguments of onnxruntime.InferenceSession, and returns its session.

    lowtri goes just before the CPU's provider, so any other that you name keeps its nodes, unless
    you name lowtri earlier.
    """
    register()
    chosen = _with_options(providers, provider_options)
    create = functools.partial(onnxruntime.InferenceSession, path_or_bytes, sess_options, **kwargs)
    if not chosen and sess_options is not None and sess_options.has_providers():
        session = create()
        if _NAME not in session.get_providers():
            warnings.warn(_NOT_ADDED, RuntimeWarning, stacklevel=2)
        return session

    stock, place, own = _set_apart(chosen)
    own["quiet"] = "1"  # the warning is given here
    with _saved_beforehand(sess_options, lambda: create(stock)), _listening() as reports:
        session = create([*stock[:place], (_NAME, own), *stock[place:]])
    if reports and _NAME in session.get_providers():
        last = json.loads(reports[-1].decode(errors="replace"))  # a model's names may be any bytes
        _verdicts[session] = last["nodes"]
        if "warning" in last:
            warnings.warn(last["warning"], RuntimeWarning, stacklevel=2)
    return session


def report(session: Any) -> list[Verdict]:
    """Every Softmax and attention node of the model: whether lowtri took it, and if not, why."""
    if session not in _verdicts or _NAME not in session.get_providers():
        raise ValueError(
            "there is no report: that needs a session from lowtri.onnxruntime.InferenceSession "
            "that still has lowtri among its providers"
        )
    return copy.deepcopy(_verdicts[session])


def _with_options(
    providers: Sequence[str | _Provider] | None, options: Sequence[Mapping[Any, Any]] | None
) -> list[_Provider]:
    if isinstance(providers, str):
        raise ValueError(f"providers is a list of names, such as [{providers!r}]")
    if providers is None or options is None:
        return [(each, {}) if isinstance(each, str) else each for each in providers or []]
    names = [each for each in providers if isinstance(each, str)]
    if not len(names) == len(providers) == len(options):
        raise ValueError("provider_options needs providers to be as many names")
    return list(zip(names, options, strict=True))


def _set_apart(chosen: list[_Provider]) -> tuple[list[_Provider], int, dict[Any, Any]]:
    """The other providers, lowtri's place among them, and its options."""
    if _CPU not in dict(chosen):
        chosen = [*chosen, (_CPU, {})]
    # After the CPU's provider, where get_available_providers() lists it, it would get no node.
    place = next(i for i, (name, _) in enumerate(chosen) if name in (_NAME, _CPU))
    own = next((options for name, options in chosen if name == _NAME), {})
    return [each for each in chosen if each[0] != _NAME], place, dict(own)


@contextlib.contextmanager
def _saved_beforehand(options: Any, create_stock_session: Callable[[], Any]) -> Iterator[None]:
    """The runtime cannot save fused nodes, so a session without lowtri saves the optimised model.

    Options cannot be copied. Their path is taken out meanwhile, unseen by other threads here.
    """
    with _saving:
        if path := options and options.optimized_model_filepath:
            create_stock_session()
            options.optimized_model_filepath = ""
            try:
                yield
            finally:
                options.optimized_model_filepath = path
            return
    yield


@contextlib.contextmanager
def _listening() -> Iterator[list[bytes]]:
    """The reports, as JSON, that the provider makes on this thread meanwhile."""
    reports: list[bytes] = []
    listen = ctypes.CDLL(library_path()).lowtri_onnxruntime_listen
    listener = _Listener(reports.append)
    listen(listener)
    try:
        yield reports
    finally:
        listen(None)
