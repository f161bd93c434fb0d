"""python -m lowtri.compare, on ONNX files."""

import re
from unittest import mock

import onnx
import pytest

from lowtri.compare.__main__ import main

ATTENTION = """
<ir_version: 9, opset_import: ["": 17]>
attention (float[batch, heads, tokens, 16] q) => (float[batch, heads, tokens, 16] out) {{
    keys = Transpose<perm = [0, 1, 3, 2]>(q)
    scores = MatMul(q, keys)
    weights = Softmax<axis = {axis}>(scores)
    out = MatMul(weights, q)
}}
"""


@pytest.fixture
def compare(tmp_path, capsys):
    def run(axis, *flags):
        onnx.save(onnx.parser.parse_model(ATTENTION.format(axis=axis)), path := tmp_path / "a.onnx")
        with mock.patch("sys.argv", ["compare", str(path), "--seconds=0.01", *flags]):
            return main(), "".join(capsys.readouterr())

    return run


def test_each_length_has_a_ratio_and_a_share(compare):
    status, printed = compare(-1, "--lengths=24,40", "--dim", "heads=2")
    rows = re.findall(
        r"input of 1 x 2 x (\d+) x 16 .*x \[.*\][ |]+[\d.]+x[ |]+\d+% to (\d+)% ", printed
    )
    assert status == 0
    assert [(length, int(share) > 0) for length, share in rows] == [("24", True), ("40", True)]


@pytest.mark.parametrize(
    ("axis", "flag", "cause"), [(2, "--batch=1", "took none"), (-1, "--dim=head=2", "named head")]
)
def test_what_cannot_be_compared_is_refused(compare, axis, flag, cause):
    status, printed = compare(axis, flag)
    assert status == 2
    assert cause in printed
