"""Small graphs, and running a model with and without the provider."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import lowtri.onnxruntime

LOWEST = np.finfo(np.float32).min
CONTRIB = {"MultiHeadAttention", "GroupQueryAttention"}


class Graph:
    """`graph.Add(a, b)` appends that node and returns its output. Arrays become constants."""

    def __init__(self, seed=0, opset=17, prefix=""):
        self.random = np.random.default_rng(seed)
        self.opset, self.prefix = opset, prefix
        self.nodes, self.constants, self.inputs, self.feeds = [], [], [], {}

    def normal(self, *shape, dtype=np.float32):
        return self.random.standard_normal(shape).astype(dtype)

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def input(self, array, name=None):
        """Only its rank is declared."""
        if array is None:
            return None
        name = name or f"input{len(self.feeds)}"
        array = self.feeds[name] = np.array(array, order="C")
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, kind, [None] * array.ndim))
        return name

    def value(self, given):
        if given is None or isinstance(given, str):
            return given or ""
        name = f"{self.prefix}constant{len(self.constants)}"
        array = np.asarray(given, np.float32 if isinstance(given, float) else None)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def __getattr__(self, operator):
        def append(*inputs, outputs=1, **attributes):
            names = [f"{self.prefix}{operator}{len(self.nodes)}_{i}" for i in range(outputs)]
            attributes.setdefault("domain", "com.microsoft" if operator in CONTRIB else "")
            inputs = [self.value(each) for each in inputs]
            self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
            return names[0] if outputs == 1 else names

        return append

    def proto(self, *outputs):
        outputs = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, "graph", self.inputs, outputs, self.constants)

    def model(self, *outputs):
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(self.proto(*outputs), opset_imports=opsets, ir_version=10)
        return model.SerializeToString()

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
