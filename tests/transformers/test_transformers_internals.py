"""Each name in _internals.py still means what lowtri takes it to mean."""

import inspect

import pytest
import torch
from small import tiny
from transformers import GenerationMixin, PreTrainedModel, XLNetLMHeadModel, cache_utils

from lowtri.torch._transformers import _generation, _internals, _loading

WRAPPED = [(PreTrainedModel, name, getattr(_loading, name)) for name in _internals.LOADING_METHODS]
WRAPPED += [
    (GenerationMixin, name, getattr(_generation, wrapper))
    for name, wrapper in _internals.GENERATION_METHODS.items()
]


@pytest.mark.parametrize(("owner", "name", "wrapper"), WRAPPED, ids=[each[1] for each in WRAPPED])
def test_a_wrapper_names_the_leading_arguments_of_its_method(owner, name, wrapper):
    theirs = list(inspect.signature(getattr(owner, name).__wrapped__).parameters)[1:]
    ours = list(inspect.signature(wrapper).parameters)[2:-2]
    assert ours == theirs[: len(ours)]


@pytest.mark.parametrize("name", ["lowtri", "eager", "sdpa"])
def test_a_model_and_its_layers_tell_their_implementation(name):
    model = tiny("llama", name)
    assert _internals.implementation_of(model) == name
    assert _internals.implementation_of(model.model.layers[0].self_attn) == name
    assert _internals.implementation_of(model.lm_head, "none") == "none"


def test_only_a_model_with_a_cache_of_its_own_reorders_it():
    assert _internals.reorders_its_own_cache(XLNetLMHeadModel)
    assert not _internals.reorders_its_own_cache(tiny("llama"))


@pytest.mark.parametrize("name", sorted(_internals.CONCATENATING_LAYERS))
def test_a_concatenating_layer_keeps_what_it_is_given(name):
    kind = getattr(cache_utils, name)
    layer = kind(sliding_window=8) if "Sliding" in name else kind()
    keys, values = torch.randn(2, 1, 2, 5, 4)
    layer.update(keys[:, :, :3], values[:, :, :3])
    layer.update(keys[:, :, 3:], values[:, :, 3:])
    assert layer.keys.equal(keys) and layer.values.equal(values)
    assert _internals.is_stock_layer(layer)
    assert not _internals.is_stock_layer(object.__new__(type("Own", (kind,), {})))


def test_a_padding_mask_hides_the_room_that_is_left_in_a_cache():
    padded = _internals.prepare_padding_mask(torch.tensor([[False, True]]), 3, 1)
    assert padded.tolist() == [[False, True, False, False]]
