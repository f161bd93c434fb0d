"""python -m lowtri.compare, on tiny models of transformers."""

import re
from unittest import mock

import pytest
import transformers

from lowtri import _native
from lowtri.compare.__main__ import main

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 99}
ROW = r"\n(\w+ \w+ \d+) .*x \[.*\] +\d+% to \d+% "


@pytest.fixture
def compare(tmp_path, capsys):
    def run(kind, model_type, *flags):
        config = transformers.AutoConfig.for_model(model_type, intermediate_size=32, **SIZES)
        getattr(transformers, kind).from_config(config).save_pretrained(tmp_path)
        with mock.patch("sys.argv", ["compare", str(tmp_path), "--seconds=0.01", *flags]):
            return main(), "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("kind", "model_type", "rows"),
    [
        ("AutoModelForCausalLM", "llama", ["prompt of 24", "token after 24"]),
        ("AutoModel", "bert", ["prompt of 24"]),
        ("AutoModelForSeq2SeqLM", "t5", ["prompt of 24"]),
    ],
)
def test_each_row_has_a_ratio_and_a_share(compare, kind, model_type, rows):
    status, printed = compare(kind, model_type, "--lengths=24")
    assert (status, re.findall(ROW, printed)) == (0, rows)


def test_a_wrong_result_fails(compare):
    attend = _native.attend_directly
    with mock.patch.object(
        _native, "attend_directly", lambda context, q, k, v, *rest: attend(context, q, k, -v, *rest)
    ):
        status, printed = compare("AutoModelForCausalLM", "llama", "--lengths=24")
    assert status == 1
    assert "too large" in printed


@pytest.mark.parametrize(
    ("model_type", "flag", "cause"),
    [("vit", "--batch=1", "takes pixel_values"), ("bert", "--lengths=600", "up to 512")],
)
def test_what_cannot_be_compared_is_refused(compare, model_type, flag, cause):
    status, printed = compare("AutoModel", model_type, flag)
    assert status == 2
    assert cause in printed
