"""python -m lowtri.compare, on tiny models of transformers."""

import re
import time
from functools import partial
from unittest import mock

import pytest
import torch
import transformers

from lowtri import _native
from lowtri.compare.__main__ import main
from lowtri.compare._contest import STEPS, difference
from lowtri.compare._generation import Tokens

SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": 99}
WHISPER = {
    **dict.fromkeys(["decoder_layers", "decoder_attention_heads", "max_source_positions"], 4),
    **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"], 1),
    "begin_suppress_tokens": None,
}
ROW = r"\n\| (\w.*?) +\|.*x \[.*\][ |]+[\d.]+x[ |]+\d+% to \d+% "


@pytest.fixture
def compare(tmp_path, capsys):
    def run(kind, model_type, *flags, **fields):
        config = transformers.AutoConfig.for_model(
            model_type, intermediate_size=32, **SIZES | fields
        )
        getattr(transformers, kind).from_config(config).save_pretrained(tmp_path)
        with mock.patch("sys.argv", ["compare", str(tmp_path), "--seconds=0.01", *flags]):
            return main(), "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("kind", "model_type", "fields", "rows"),
    [
        ("AutoModelForCausalLM", "llama", {}, ["prompt of 24", "token after 24"]),
        (
            "AutoModelForCausalLM",
            "mistral",
            {"sliding_window": 8, "num_key_value_heads": 2},
            ["prompt of 24", "token after 24"],
        ),
        ("AutoModel", "bert", {}, ["prompt of 24"]),
        ("AutoModel", "t5", {}, ["prompt of 24"]),
        (
            "AutoModelForSeq2SeqLM",
            "t5",
            {"num_decoder_layers": 2},
            ["prompt of 24", "token after 24"],
        ),
        (
            "AutoModelForSpeechSeq2Seq",
            "whisper",
            WHISPER,
            ["prompt of 8 frames", "token after 8 frames"],
        ),
        ("AutoModel", "vit", {"image_size": 32}, ["prompt of 32 x 32"]),
        ("AutoModel", "wav2vec2", {"conv_dim": [8] * 7}, ["prompt of 0.48 s"]),
    ],
)
def test_each_row_has_a_ratio_and_a_share(compare, kind, model_type, fields, rows):
    status, printed = compare(kind, model_type, "--lengths=24,24", **fields)
    assert (status, re.findall(ROW, printed)) == (0, rows), printed


def test_every_turn_generates_after_the_same_prompt_and_reads_it_once():
    config = transformers.AutoConfig.for_model("llama", intermediate_size=32, **SIZES)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="lowtri")
    read = []
    model.model.embed_tokens.register_forward_pre_hook(lambda _, ids: read.append(ids[0].shape[1]))
    turn = Tokens(model, partial(model.generate, torch.arange(3, 27)[None]))
    first, second = turn(), turn()
    assert read == [24] + [1] * (2 * STEPS + 1)
    assert second.steps == STEPS
    assert difference(first.outputs, second.outputs) < 1e-5


def test_the_share_is_of_the_time_in_attention(compare):
    attend = _native.attend_directly
    with mock.patch.object(_native, "attend_directly", lambda *x: time.sleep(0.02) or attend(*x)):
        _, printed = compare("AutoModelForCausalLM", "llama", "--lengths=24", "--rounds=1")
    assert [50 < int(share) <= 100 for share in re.findall(r"% to (\d+)%", printed)] == [True] * 2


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
    [("bert", "--dim=a=1", "--dim does not apply"), ("bert", "--lengths=600", "up to 512")],
)
def test_what_cannot_be_compared_is_refused(compare, model_type, flag, cause):
    status, printed = compare("AutoModel", model_type, flag)
    assert status == 2
    assert cause in printed
