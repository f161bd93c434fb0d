"""What lowtri cannot serve is refused by name: models, layers, arguments and versions."""

import os
import subprocess
import sys
import types
from pathlib import Path
from unittest import mock

import pytest
import tomllib
import torch
import transformers
from small import SIZES, assert_close, prompts, tiny
from torch.fx.experimental.proxy_tensor import make_fx
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from lowtri.torch import _transformers, stats

attention = ALL_ATTENTION_FUNCTIONS["lowtri"]


def eager_attention_forward(module, q, k, v, mask, scaling, sliding_window=None, **_others):
    scores = module.adjust(q @ k.mT * scaling)
    scores = scores if mask is None else scores + mask[..., : k.shape[2]]
    return (scores.softmax(3) @ v).transpose(1, 2), None


class RemoteLayer(torch.nn.Module):
    """In the style of a model on the Hub, with an eager function of its own."""

    is_causal = True

    def __init__(self, adjust=lambda scores: scores):
        super().__init__()
        self.adjust = adjust

    def forward(self, name, qkv, mask=None, **others):
        attend = ALL_ATTENTION_FUNCTIONS.get_interface(name, eager_attention_forward)
        return attend(self, *qkv, mask, scaling=0.25, **others)[0]


class RemoteModel(transformers.PreTrainedModel):
    config_class = transformers.PreTrainedConfig

    def __init__(self, config):
        super().__init__(config)
        self.layer = LAYER_CLASSES[config._attn_implementation](8, 2)
        self.post_init()


class RemoteBlock(torch.nn.Module):
    def forward(self, layer, name, qkv, timestep):
        return layer(name, qkv, timestep=timestep) * timestep


LAYER_CLASSES = {"eager": torch.nn.MultiheadAttention}


@pytest.fixture
def qkv():
    return torch.randn(3, 2, 4, 9, 16).unbind()


@pytest.mark.parametrize("name", ["bloom", "mpt", "xglm", "deberta-v2", "mamba"])
def test_a_model_that_would_never_call_lowtri(name):
    with pytest.raises(ValueError, match=r"lowtri.* none of its layers"):
        tiny(name, auto=transformers.AutoModel)
    model = tiny(name, "eager", transformers.AutoModel)
    with pytest.raises(ValueError, match=r"lowtri.* none of its layers"):
        model.set_attn_implementation("lowtri")
    assert model.config._attn_implementation == "eager"


def test_a_model_that_picks_its_layers_from_a_table():
    with pytest.raises(ValueError, match=r"lowtri.* RemoteModel"):
        RemoteModel(transformers.PreTrainedConfig(attn_implementation="lowtri"))


def test_a_model_that_is_served_in_part_says_which_part_is_not():
    vision = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32}
    inputs = {"input_ids": prompts()["input_ids"], "pixel_values": torch.randn(2, 3, 32, 32)}
    with pytest.warns(UserWarning, match=r"lowtri serves only part.* GitSelfAttention"):
        model = tiny("git", vision_config=vision)
    assert_close(
        model(**inputs).logits, tiny("git", "eager", vision_config=vision)(**inputs).logits
    )
    assert stats()["served"] == 1


@pytest.mark.parametrize("way", ["loading", "switching"])
def test_one_sub_config_alone(way):
    vision = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2}
    sizes = {"text_config": SIZES | {"model_type": "llama"}, "vision_config": vision}
    sizes |= {"auto": transformers.AutoModelForImageTextToText}
    choice = {"text_config": "lowtri", "vision_config": "eager", "": "eager"}
    model = tiny("llava", choice if way == "loading" else "eager", **sizes)
    if way == "switching":
        model.set_attn_implementation(choice)
    assert_close(model(**prompts(4)).logits, tiny("llava", "eager", **sizes)(**prompts(4)).logits)
    assert stats()["served"] == 2


def test_an_unknown_argument_that_the_layer_names_unless_it_is_none(qkv):
    class Decaying(RemoteLayer):
        def forward(self, name, qkv, rate, **others):
            return super().forward(name, qkv, decay=rate, **others)

    with pytest.raises(ValueError, match=r"lowtri.*`decay`"):
        Decaying()("lowtri", qkv, 0.5)
    assert_close(*(Decaying()(name, qkv, None) for name in ("lowtri", "eager")))


def shift_of(others):
    return sum(1.0 for each in others.values() if isinstance(each, torch.Tensor) and each.any())


def its_own_attention(module, q, k, v, mask, scaling, length=None, **others):
    scaling += shift_of(others)
    if k.shape[2] > 100 and length is not None:
        scaling /= length
    return eager_attention_forward(module, q, k, v, mask, scaling)


class ReadingLayer(torch.nn.Module):
    """Its eager function is not called eager, and reads its keywords."""

    def __init__(self, adjust=lambda scores: scores):
        super().__init__()
        self.adjust = adjust

    def forward(self, name, qkv, **others):
        attend = ALL_ATTENTION_FUNCTIONS.get_interface(name, its_own_attention)
        return attend(self, *qkv, None, scaling=0.25, **others)[0]


@pytest.mark.parametrize("name", ["length", "token_type_ids", "position_ids", "offset_mapping"])
def test_an_argument_that_eager_reads_is_never_dropped(name, qkv):
    """Not even after calls without it, nor with a value that happens to change nothing."""
    layer = ReadingLayer()
    assert_close(*(layer(each, qkv, **{name: None}) for each in ("lowtri", "eager")))
    with pytest.raises(ValueError, match=r"its_own_attention .* lowtri does not apply"):
        layer("lowtri", qkv, **{name: torch.zeros(2, 9)})


def test_an_argument_that_eager_ignores_is_never_applied():
    model = tiny("llama")
    model(**prompts())
    with pytest.raises(ValueError, match=r"lowtri.* does not compute"):
        model(**prompts(), softcap=1.0)


@pytest.mark.parametrize("error", [RuntimeError, TypeError, IndexError, AttributeError, KeyError])
def test_an_eager_function_that_cannot_be_tried(error, qkv):
    layer = RemoteLayer(mock.Mock(side_effect=error("no table")))
    with pytest.raises(ValueError, match=f"lowtri.* cannot be checked.*{error.__name__}.*no table"):
        layer("lowtri", qkv)


def test_an_eager_function_that_is_not_a_global(qkv):
    def hotter(module, q, k, v, mask, scaling, **others):
        return eager_attention_forward(module, q, k, v, mask, 2 * scaling)

    class Closed(RemoteLayer):
        is_causal = False

        def forward(self, qkv):
            return ALL_ATTENTION_FUNCTIONS.get_interface("lowtri", hotter)(self, *qkv, scaling=0.25)

    class Held(torch.nn.Module):
        def forward(self, qkv):
            return ALL_ATTENTION_FUNCTIONS.get_interface("lowtri", self.own)(self, *qkv)

    with pytest.raises(ValueError, match=r"lowtri.* its hotter does not compute"):
        Closed()(qkv)
    held = Held()
    held.own = hotter
    with pytest.raises(ValueError, match=r"lowtri.* eager function cannot be found"):
        held(qkv)


class Tempered(RemoteLayer):
    def __init__(self, temperature):
        torch.nn.Module.__init__(self)
        self.temperature = temperature

    def adjust(self, scores):
        return scores / self.temperature

    def forward(self, *qkv):
        return super().forward("lowtri", qkv)


TRACERS = {
    "compile": lambda layer, qkv: torch.compile(layer, backend="eager")(*qkv),
    "dynamic": lambda layer, qkv: torch.compile(layer, backend="eager", dynamic=True)(*qkv),
    "export": lambda layer, qkv: torch.export.export(layer, qkv).module()(*qkv),
    "trace": lambda layer, qkv: torch.jit.trace(layer, qkv, check_trace=False)(*qkv),
    "make_fx": lambda layer, qkv: make_fx(lambda *x: layer(*x))(*qkv)(*qkv),
    "vmap": lambda layer, qkv: torch.vmap(layer)(*(each[None] for each in qkv))[0],
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("tracer", TRACERS)
def test_a_traced_layer_is_tried_too(tracer, qkv):
    assert_close(TRACERS[tracer](Tempered(1.0), qkv), RemoteLayer()("eager", qkv))
    with pytest.raises(ValueError, match=r"lowtri.* Tempered: .* does not compute"):
        TRACERS[tracer](Tempered(1.05), qkv)


@pytest.mark.parametrize(
    "adjust",
    [
        lambda scores: 50 * torch.tanh(scores / 50),
        lambda scores: scores * 1.05,
        lambda scores: scores + 0.1 * torch.arange(scores.shape[3]),
        lambda scores: scores + torch.eye(9),
        lambda scores: scores + torch.full_like(scores, -torch.inf).triu(1),
    ],
    ids=["softcap", "temperature", "alibi", "bias of one length", "causal"],
)
def test_an_eager_function_that_does_more_than_it_passes_on(adjust, qkv):
    with pytest.raises(ValueError, match=r"lowtri.* RemoteLayer: its eager_attention_forward"):
        RemoteLayer(adjust)("lowtri", qkv)


@pytest.mark.parametrize("columns", [None, 9, 10])
def test_a_remote_layer_is_served_as_its_eager_function_reads_it(columns, qkv):
    layer, mask = RemoteLayer(), columns and torch.randn(2, 1, 9, columns)
    assert_close(*(layer(name, qkv, mask, sliding_window=4) for name in ("lowtri", "eager")))
    assert stats()["served"] == 1


@pytest.mark.parametrize("name", ["indices", "sliding_window", "cu_seq_lens_k"])
def test_a_rule_that_a_model_puts_in_the_mask_for_eager_only(name, qkv):
    class Branching(RemoteLayer):
        def forward(self, implementation, qkv, mask):
            if implementation == "eager":
                mask = mask + torch.full((9, 9), -torch.inf).tril(-4)
            return super().forward(implementation, qkv, mask, **{name: 4})

    mask = transformers.AttentionMaskInterface()["lowtri"](batch_size=2, q_length=9, kv_length=9)
    with pytest.raises(ValueError, match=f"lowtri.*`{name}` with no mask that says the same"):
        Branching()("lowtri", qkv, mask)


def test_an_eager_function_that_only_repeats_the_mask(qkv):
    layer = RemoteLayer(lambda scores: scores + torch.full_like(scores, -torch.inf).triu(1))
    mask = transformers.AttentionMaskInterface()["lowtri"](batch_size=2, q_length=9, kv_length=9)
    assert_close(*(layer(name, qkv, mask) for name in ("lowtri", "eager")))
    with pytest.raises(ValueError, match="lowtri"):
        layer("lowtri", qkv, torch.zeros(2, 1, 9, 9))


def test_the_attention_function_under_a_name_that_has_no_mask_function(monkeypatch):
    monkeypatch.setitem(ALL_ATTENTION_FUNCTIONS._global_mapping, "borrowed", attention)
    with pytest.raises(ValueError, match=r"lowtri.*neither a mask"):
        tiny("llama", "borrowed")(**prompts())


def test_a_layer_whose_source_cannot_be_read(qkv):
    program = """
class Typed(torch.nn.Module):
    def adjust(self, scores):
        return scores * self.factor

    def forward(self, name, qkv, **others):
        attend = ALL_ATTENTION_FUNCTIONS.get_interface(name, own)
        return attend(self, *qkv, None, scaling=0.25, **others)[0]
"""
    names = {"ALL_ATTENTION_FUNCTIONS": ALL_ATTENTION_FUNCTIONS, "own": eager_attention_forward}
    exec(program, names := names | {"torch": torch, "__name__": "typed"})
    plain, hotter = names["Typed"](), names["Typed"]()
    plain.factor, hotter.factor = 1.0, 1.05
    assert_close(*(plain(name, qkv) for name in ("lowtri", "eager")))
    with pytest.raises(ValueError, match=r"lowtri.* does not compute"):
        hotter("lowtri", qkv)
    with pytest.raises(ValueError, match=r"lowtri.*`decay`"):
        plain("lowtri", qkv, decay=0.5)


def test_an_argument_of_another_layer_that_comes_along(qkv):
    assert_close(*(RemoteBlock()(RemoteLayer(), name, qkv, 3) for name in ("lowtri", "eager")))


@pytest.mark.parametrize("is_causal", [None, False, True])
def test_only_an_argument_makes_a_direct_call_causal(is_causal, qkv):
    out, _ = attention(types.SimpleNamespace(), *qkv, None, is_causal=is_causal)
    expected = torch.nn.functional.scaled_dot_product_attention(*qkv, is_causal=bool(is_causal))
    assert_close(out, expected.transpose(1, 2))
    assert out.is_contiguous()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "neither a mask nor `is_causal`"),
        ({"is_causal": True, "sliding_window": 4}, "`sliding_window` with no mask"),
        ({"attention_mask": torch.ones(2, 1, 9, 9, dtype=torch.long)}, "torch.int64"),
        ({"s_aux": torch.ones(4), "sinks": torch.ones(4)}, "both"),
    ],
)
def test_a_direct_call_that_is_ambiguous(arguments, cause, qkv):
    with pytest.raises(ValueError, match=f"lowtri.*{cause}"):
        attention(types.SimpleNamespace(is_causal=True), *qkv, **arguments)


@pytest.mark.parametrize(
    ("package", "warning"),
    [
        ("__version__ = '4.51.3'", "but this is 4.51.3"),
        ("raise RuntimeError('half installed')", "half installed"),
        (None, ""),
    ],
)
def test_the_rest_imports_without_a_usable_transformers(package, warning, tmp_path):
    program = "import lowtri.torch; lowtri.torch.scaled_dot_product_attention"
    if package is None:
        program = f"import sys; sys.modules['transformers'] = None; {program}"
    else:
        (tmp_path / "transformers.py").write_text(package)
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    command = [sys.executable, "-c", program]
    done = subprocess.run(
        command, env=os.environ | {"PYTHONPATH": paths}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert warning in done.stderr if warning else "lowtri" not in done.stderr


def test_the_declared_version_is_the_one_that_is_enforced():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    oldest = ".".join(map(str, _transformers.OLDEST_VERSION))
    assert f"transformers>={oldest}" in project["optional-dependencies"]["transformers"]
