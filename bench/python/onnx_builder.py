"""Builds small ONNX graphs, together with their inputs."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from onnx import helper, numpy_helper

Choice = TypeVar("Choice")

LOWEST = np.finfo(np.float32).min
CONTRIB = {"MultiHeadAttention", "GroupQueryAttention"}


class Builder:
    """`graph.Add(a, b)` appends that node and returns its output. Arrays become constants."""

    def __init__(self, seed: int = 0, opset: int = 17, prefix: str = "") -> None:
        self.random = np.random.default_rng(seed)
        self.opset, self.prefix = opset, prefix
        self.declares_shapes = False  # or else only the rank of each input
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.inputs: list[Any] = []
        self.feeds: dict[str, Any] = {}

    def normal(self, *shape: int, dtype: Any = np.float32) -> Any:
        return self.random.standard_normal(shape).astype(dtype)

    def pick(self, *choices: Choice) -> Choice:
        return choices[self.random.integers(len(choices))]

    def input(self, array: Any, name: str | None = None) -> str | None:
        if array is None:
            return None
        name = name or f"input{len(self.feeds)}"
        array = self.feeds[name] = np.array(array, order="C")
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        shape = array.shape if self.declares_shapes else [None] * array.ndim
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def value(self, given: Any) -> str:
        if given is None or isinstance(given, str):
            return given or ""
        name = f"{self.prefix}constant{len(self.constants)}"
        array = np.asarray(given, np.float32 if isinstance(given, float) else None)
        self.constants.append(numpy_helper.from_array(array, name))
        return name

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        def append(*inputs: Any, outputs: int = 1, **attributes: Any) -> str | list[str]:
            names = [f"{self.prefix}{operator}{len(self.nodes)}_{i}" for i in range(outputs)]
            attributes.setdefault("domain", "com.microsoft" if operator in CONTRIB else "")
            values = [self.value(each) for each in inputs]
            self.nodes.append(helper.make_node(operator, values, names, **attributes))
            return names[0] if outputs == 1 else names

        return append

    def proto(self, *outputs: str) -> Any:
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, "graph", self.inputs, results, self.constants)

    def model(self, *outputs: str) -> bytes:
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(self.proto(*outputs), opset_imports=opsets, ir_version=10)
        return bytes(model.SerializeToString())
