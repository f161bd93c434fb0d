"""Small graphs, and running a model with and without the provider."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import pytest
from onnx_builder import Builder

import lowtri.onnxruntime


class Graph(Builder):
    def compare(self, *outputs, **expected):
        return compare(self.model(*outputs), self.feeds, **expected)

    def left_because(self, *outputs):
        """The graph must be left alone, and give the stock bits."""
        with pytest.warns(RuntimeWarning, match="no attention was taken"):
            (verdict,) = self.compare(*outputs, calls=0, tolerance=0).verdicts
        assert not verdict["taken"] and not verdict["fused"]
        return verdict["reason"]


class Served(NamedTuple):
    outputs: list
    verdicts: list
    calls: int  # of the provider, by the runtime's profiler
    others: list  # the operators that the runtime ran itself


def options(threads=2, log_level=3):
    result = onnxruntime.SessionOptions()
    result.intra_op_num_threads = threads
    result.log_severity_level = log_level
    result.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return result


def stock_session(model):
    return onnxruntime.InferenceSession(model, options(), ["CPUExecutionProvider"])


def serve(model, feeds, run=lambda session, feeds: session.run(None, feeds), **settings):
    with tempfile.TemporaryDirectory() as folder:
        profiled = options(**settings)
        profiled.enable_profiling = True
        profiled.profile_file_prefix = f"{folder}/profile"
        session = lowtri.onnxruntime.InferenceSession(model, profiled)
        session.disable_fallback()
        try:
            outputs = run(session, feeds)
        finally:
            events = json.loads(Path(session.end_profiling()).read_text())
    kernels = [event["args"] for event in events if event["name"].endswith("_kernel_time")]
    others = [each["op_name"] for each in kernels if each["provider"] != "lowtri"]
    return Served(outputs, lowtri.onnxruntime.report(session), len(kernels) - len(others), others)


def compare(model, feeds, calls=1, tolerance=2e-5, **settings):
    """NaN must be where the stock runtime has it."""
    expected = stock_session(model).run(None, feeds)
    served = serve(model, feeds, **settings)
    assert served.calls == calls, served.verdicts
    for ours, theirs in zip(served.outputs, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, strict=True)
    return served
