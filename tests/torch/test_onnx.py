"""The onnx package's own cases for its Attention node, through an adapter.

Every case runs. Of the optional fourth output, only the weights (mode 3) are compared: the other
modes ask for the raw score matrix, which lowtri never forms.
"""

import importlib

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node as node_cases
from onnx.backend.test.runner import Runner

import lowtri

WEIGHTS_MODE = 3
ATTRIBUTES = {
    "is_causal",
    "kv_num_heads",
    "left_window_size",
    "q_num_heads",
    "qk_matmul_output_mode",
    "right_window_size",
    "scale",
    "softcap",
    "softmax_precision",  # lowtri's softmax is always float32
}


def split_heads(x, heads):
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def attention_node(attributes, q, k, v, mask=None, past_k=None, past_v=None, nonpad=None):
    assert attributes.keys() <= ATTRIBUTES
    joined_heads = q.ndim == 3
    q = split_heads(q, attributes.get("q_num_heads"))
    k, v = (split_heads(x, attributes.get("kv_num_heads")) for x in (k, v))
    sides = (attributes.get(f"{side}_window_size", -1) for side in ("left", "right"))
    rules = {
        "causal": attributes.get("is_causal", 0),
        "scale": attributes.get("scale"),
        "softcap": attributes.get("softcap"),
        "window": tuple(None if side < 0 else side for side in sides),
        "cache_lens": nonpad,
        "q_offset": 0 if nonpad is None else None,
    }
    if past_k is not None:
        k, v = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2)
        rules["q_offset"] = past_k.shape[2]
    if mask is not None:
        # A short mask hides the keys past its end.
        boolean = mask.dtype == bool
        padded = np.full((*mask.shape[:-1], k.shape[2]), False if boolean else -np.inf, mask.dtype)
        padded[..., : mask.shape[-1]] = mask
        rules["visible" if boolean else "bias"] = padded

    # The cases allow less error than bf16 products have.
    y = lowtri.attention(q, k, v, precision="f32", **rules)
    if joined_heads:
        y = y.swapaxes(1, 2).reshape(len(y), y.shape[2], -1)
    wants_weights = attributes.get("qk_matmul_output_mode") == WEIGHTS_MODE
    return y, k, v, lowtri.weights(q, k, **rules).astype(q.dtype) if wants_weights else None


def collect():
    # collect_testcases() would generate the data of every other operator too.
    importlib.import_module("onnx.backend.test.case.node.attention")
    cases = node_cases._NodeTestCases
    return [case for case in cases if [n.op_type for n in case.model.graph.node] == ["Attention"]]


CASES = collect()


def test_the_cases_were_found():
    assert len(CASES) > 60


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node_case(case):
    (node,) = case.model.graph.node
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    for inputs, outputs in case.data_sets:
        given = iter(inputs)
        results = attention_node(
            attributes, *(next(given) if name else None for name in node.input)
        )
        results = [result for result, name in zip(results, node.output, strict=False) if name]
        for result, expected in zip(results, outputs, strict=True):
            if result is not None:
                Runner.assert_similar_outputs([expected], [result], case.rtol, case.atol)
