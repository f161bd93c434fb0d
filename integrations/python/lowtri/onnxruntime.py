"""Runs the attention of unedited ONNX models on lowtri, as a provider of ONNX Runtime."""

import contextlib
import copy
import json
import os
import tempfile
import threading
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

import onnxruntime

__all__ = ["InferenceSession", "Verdict", "library_path", "register", "report"]

_NAME = "lowtri"
_CPU = "CPUExecutionProvider"
_OLDEST_RUNTIME = (1, 26)  # known to find a plug-in by its name
_Provider = tuple[str, Mapping[Any, Any]]
_registering = threading.Lock()


class Verdict(TypedDict):
    """What became of a Softmax or an attention node."""

    node: str
    operator: str
    taken: bool
    reason: str  # why it was not taken
    fused: list[str]  # the nodes that lowtri computes as one


_verdicts: "weakref.WeakKeyDictionary[Any, list[Verdict]]" = weakref.WeakKeyDictionary()


def library_path() -> str:
    """The provider's file, which C and C++ hosts can register too."""
    for path in Path(__file__).parent.glob("*lowtri-onnxruntime.*"):
        if path.is_file():
            return str(path)
    raise FileNotFoundError(
        "this lowtri was built without its ONNX Runtime provider. Install the wheel that "
        "./run wheel makes, or give pip a folder with ONNX Runtime's C headers: "
        "pip install . -Csetup-args=-Donnxruntime=FOLDER"
    )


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

    lowtri goes just before the CPU's provider, so any other that you name keeps its nodes.
    """
    register()
    chosen = _with_options(providers, provider_options)
    if not chosen and sess_options is not None and sess_options.has_providers():
        raise ValueError(
            "sess_options already has providers, which adding lowtri would replace. "
            "Name them in `providers`"
        )
    if _NAME in dict(chosen):
        raise ValueError("lowtri is added for you: leave it out of `providers`")
    if _CPU not in dict(chosen):
        chosen.append((_CPU, {}))
    place = [name for name, _ in chosen].index(_CPU)

    with _scratch_file() as file:
        chosen.insert(place, (_NAME, {"report": str(file)} if file else {}))
        session = onnxruntime.InferenceSession(path_or_bytes, sess_options, chosen, **kwargs)
        if file and _NAME in session.get_providers():
            _verdicts[session] = json.loads(file.read_text("utf-8", "replace"))["nodes"]
    return session


def report(session: Any) -> list[Verdict]:
    """Every Softmax and attention node of the model: whether lowtri took it, and if not, why."""
    if session not in _verdicts or _NAME not in session.get_providers():
        raise ValueError(
            "there is no report: that needs a session from lowtri.onnxruntime.InferenceSession "
            "that still has lowtri among its providers, and a temporary folder"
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


@contextlib.contextmanager
def _scratch_file() -> Iterator[Path | None]:
    """None on a read-only system, where a session should work all the same."""
    try:
        folder = tempfile.TemporaryDirectory(prefix="lowtri-")
    except OSError:
        yield None
        return
    with folder:
        yield Path(folder.name, "report.json")
