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
from lowtri.compare._contest import Refusal, Side, Work

_TYPES = {"float": "float32", "double": "float64"}  # NumPy spells the others as ONNX does
_SMALL_VOCABULARY = 64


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


class Comparison:
    most_tokens = 0  # a graph does not say

    def __init__(self, options: argparse.Namespace) -> None:
        if options.dtype:
            raise Refusal("--dtype is for transformers: an ONNX file has its types")
        self.path, self.threads, self.batch = options.model, options.threads, options.batch
        self.sizes: dict[str, int] = dict(options.dim)
        self.stock = onnxruntime.InferenceSession(
            self.path, self._options(), ["CPUExecutionProvider"]
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "lowtri: no attention")  # that is refused below
            self.ours = lowtri.onnxruntime.InferenceSession(self.path, self._options())
        names = {size for each in self.stock.get_inputs() for size in each.shape}
        if unknown := sorted(self.sizes.keys() - names):
            raise Refusal(f"no input has a dimension named {unknown[0]}")
        verdicts = lowtri.onnxruntime.report(self.ours)
        if not (taken := sum(each["taken"] for each in verdicts)):
            reasons = "; ".join(sorted({each["reason"] for each in verdicts})) or "it has none"
            raise Refusal(f"lowtri took none of its attention: {reasons}")
        self.setting = (
            f"{taken} of {len(verdicts)} attention nodes taken, against ONNX Runtime "
            f"{onnxruntime.__version__}, on {self.threads or 'its default'} threads"
        )
        self.shapes_timed: list[list[tuple[int, ...]]] = []

    def _options(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.threads or 0
        options.log_severity_level = 4  # failures are raised as well
        # Or one session's idle threads would slow the other's turn.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        return options

    def _size(self, axis: int, size: int | str | None, length: int) -> int:
        if isinstance(size, int):
            return size
        if size in self.sizes:
            return self.sizes[size]
        is_cache = size is not None and size.startswith("past") and size.isidentifier()
        return self.batch if axis == 0 else 0 if is_cache else length

    def _share_in_lowtri(self, inputs: dict[str, NDArray[Any]]) -> float:
        with tempfile.TemporaryDirectory(prefix="lowtri-") as folder:
            options = self._options()
            options.enable_profiling, options.profile_file_prefix = True, str(Path(folder, "run"))
            session = lowtri.onnxruntime.InferenceSession(self.path, options)
            for _ in range(2):
                session.run(None, inputs)
            events = json.loads(Path(session.end_profiling()).read_bytes())
        last = [each for each in events if each["name"] == "model_run"][-1]
        ours = (each for each in events if each.get("args", {}).get("provider") == "lowtri")
        return float(sum(each["dur"] for each in ours if each["ts"] >= last["ts"]) / last["dur"])

    def works(self, length: int) -> Iterator[Work]:
        inputs = {
            each.name: _values(each, [self._size(*axis, length) for axis in enumerate(each.shape)])
            for each in self.stock.get_inputs()
        }
        shapes = [each.shape for each in inputs.values()]
        if shapes in self.shapes_timed:
            return
        self.shapes_timed.append(shapes)
        is_coarse = any("16" in each.type for each in self.stock.get_outputs())
        yield Work(
            "input of " + " x ".join(map(str, shapes[0])),
            Side(lambda: self.stock.run(None, inputs)),
            Side(lambda: self.ours.run(None, inputs)),
            lambda: self._share_in_lowtri(inputs),
            0.1 if is_coarse else 1e-3,
        )
