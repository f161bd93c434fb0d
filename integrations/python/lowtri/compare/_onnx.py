"""An ONNX file, in the stock runtime and with lowtri's provider."""

import argparse
import json
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

import lowtri.onnxruntime
from lowtri.compare._contest import Refusal, Side, Work, usual_tolerance

_TYPES = {"float": "float32", "double": "float64"}  # NumPy spells the others as ONNX does
_SMALL_VOCABULARY = 64
NO_IDLE_SPINNING = "session.force_spinning_stop"  # or one side would slow the other's turn


def _values(argument: Any, shape: list[int]) -> NDArray[Any]:
    """Inputs are told apart by the names that exporters give them."""
    name = argument.type.removeprefix("tensor(").removesuffix(")")
    if not hasattr(np, _TYPES.get(name, name)):
        raise Refusal(f"its input {argument.name} is a {argument.type}, which cannot be made up")
    dtype, draws = np.dtype(_TYPES.get(name, name)), np.random.default_rng(0)
    if "mask" in argument.name:
        return np.ones(shape, dtype)
    if dtype.kind == "f":
        return draws.standard_normal(shape).astype(dtype)
    if "position" in argument.name:
        return np.broadcast_to(np.arange(shape[-1], dtype=dtype), shape).copy()
    if "type" in argument.name or dtype.kind == "b":
        return np.zeros(shape, dtype)
    return draws.integers(_SMALL_VOCABULARY, size=shape).astype(dtype)


def share_in_profile(path: Path, runs: int = 1) -> float:
    """lowtri's share of the last runs that the runtime's profiler saw."""
    events = json.loads(path.read_bytes())
    last = [each for each in events if each["name"] == "model_run"][-runs:]
    ours = (each for each in events if each.get("args", {}).get("provider") == "lowtri")
    attention = sum(each["dur"] for each in ours if each["ts"] >= last[0]["ts"])
    return float(attention / sum(each["dur"] for each in last))


class Sessions:
    def __init__(self, path: str | Path | bytes, threads: int | None) -> None:
        self.path, self.threads = path, threads
        self.stock = onnxruntime.InferenceSession(path, self._options(), ["CPUExecutionProvider"])
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "lowtri: no attention")  # that is refused below
            self.ours = lowtri.onnxruntime.InferenceSession(path, self._options())
        verdicts = lowtri.onnxruntime.report(self.ours)
        if not (taken := sum(each["taken"] for each in verdicts)):
            reasons = "; ".join(sorted({each["reason"] for each in verdicts})) or "it has none"
            raise Refusal(f"lowtri took none of its attention: {reasons}")
        self.taken = f"{taken} of {len(verdicts)} attention nodes taken"

    def _options(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads or 0
        options.log_severity_level = 4  # failures are raised as well
        options.add_session_config_entry(NO_IDLE_SPINNING, "1")
        return options

    def _attention_share(self, inputs: dict[str, NDArray[Any]]) -> float:
        with tempfile.TemporaryDirectory(prefix="lowtri-") as folder:
            options = self._options()
            options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "run"))
            session = lowtri.onnxruntime.InferenceSession(self.path, options)
            for _ in range(2):
                session.run(None, inputs)
            return share_in_profile(Path(session.end_profiling()))

    def work(self, label: str, inputs: dict[str, NDArray[Any]]) -> Work:
        return Work(
            label,
            Side(lambda: self.stock.run(None, inputs)),
            Side(lambda: self.ours.run(None, inputs)),
            usual_tolerance(any("16" in each.type for each in self.stock.get_outputs())),
            lambda: self._attention_share(inputs),
        )


class Comparison:
    most_tokens = 0  # a graph does not say

    def __init__(self, options: argparse.Namespace) -> None:
        self.batch: int = options.batch
        self.sizes: dict[str, int] = dict(options.dim)
        self.sessions = Sessions(options.model, options.threads)
        self.arguments = self.sessions.stock.get_inputs()
        names = {size for each in self.arguments for size in each.shape}
        if unknown := sorted(self.sizes.keys() - names):
            raise Refusal(f"no input has a dimension named {unknown[0]}")
        self.setting = (
            f"{self.sessions.taken}, against ONNX Runtime {onnxruntime.__version__}, "
            f"on {options.threads or 'its default'} threads"
        )

    def _size(self, axis: int, size: int | str | None, length: int) -> int:
        if isinstance(size, int):
            return size
        if size in self.sizes:
            return self.sizes[size]
        is_cache = size is not None and size.startswith("past") and size.isidentifier()
        return self.batch if axis == 0 else 0 if is_cache else length

    def _shape(self, argument: Any, length: int) -> list[int]:
        return [self._size(*axis, length) for axis in enumerate(argument.shape)]

    def works(self, length: int) -> Iterator[Work]:
        inputs = {each.name: _values(each, self._shape(each, length)) for each in self.arguments}
        growing = (x for x in self.arguments if self._shape(x, 1) != self._shape(x, 2))
        shape = self._shape(next(growing, self.arguments[0]), length)
        yield self.sessions.work("input of " + " x ".join(map(str, shape)), inputs)
