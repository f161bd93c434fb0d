"""What generate() does for a model that attends with lowtri: its cache, and its prompt.

transformers has no hook for either, so prepare_cache and prefill wrap methods of GenerationMixin.
"""

import copy
from typing import Any

import torch
from torch import Tensor

from lowtri.torch._transformers._internals import implementation_in, reorders_its_own_cache
from lowtri.torch._transformers._loading import is_for_lowtri, warn_if_left_on_eager
from lowtri.torch._transformers.cache import Cache, adopt, can_repeat

_CACHE_NAMES = ("cache", "past_key_values")
_BY_SEQUENCE = ("input_ids", "attention_mask", "position_ids", "token_type_ids", "inputs_embeds")

# Those whose state after a prompt has turned out to be more than their cache.
_keeping_more: set[type] = set()


def _cache_in(arguments: Any) -> Any:
    return next((x for x in map(arguments.get, _CACHE_NAMES) if x is not None), None)


def prepare_cache(
    original: Any, model: Any, generation_config: Any, model_kwargs: Any, *args: Any, **kwargs: Any
) -> Any:
    is_chosen = generation_config.cache_implementation or _cache_in(model_kwargs) is not None
    result = original(model, generation_config, model_kwargs, *args, **kwargs)
    if torch.compiler.is_compiling():
        return result
    warn_if_left_on_eager(model)
    if is_chosen or (cache := _cache_in(model_kwargs)) is None or model.device.type != "cpu":
        return result
    if is_for_lowtri(implementation_in(model.config.get_text_config(decoder=True))):
        adopt(getattr(cache, "self_attention_cache", cache), once_long=True)
        adopt(getattr(cache, "cross_attention_cache", None), once_long=False)
    return result


def _repeats(name: str, value: Any, batch: int, copies: int) -> bool:
    """Whether an input is known to be the same for each copy of a prompt."""
    if isinstance(value, dict):  # such as the outputs of encoders that had no input
        return all(each is None for each in value.values())
    if not isinstance(value, Tensor):
        return name in _CACHE_NAMES or value is None or isinstance(value, bool | int | float | str)
    if name not in _BY_SEQUENCE or value.ndim != 2 + (name == "inputs_embeds"):
        return False
    return len(value) == batch and value.equal(value[::copies].repeat_interleave(copies, 0))


def _may_run_once(model: Any, config: Any, inputs: dict[str, Any], copies: int) -> bool:
    cache, batch = _cache_in(inputs), len(inputs["input_ids"])
    if not can_repeat(cache) or cache.get_seq_length() or batch % copies:
        return False
    if type(model) in _keeping_more or reorders_its_own_cache(model) or model.training:
        return False
    by_layer = config.output_attentions or config.output_hidden_states
    return not by_layer and all(_repeats(*each, batch, copies) for each in inputs.items())


def _keeps_more(model: Any, outputs: Any, cache: Cache, batch: int) -> bool:
    if _cache_in(outputs) is not cache or outputs.keys() - _CACHE_NAMES != {"logits"}:
        return True
    held = (each for layer in model.modules() for each in vars(layer).values())
    return any(isinstance(each, Tensor) and each.shape[:1] == (batch,) for each in held)


def prefill(
    original: Any,
    model: Any,
    input_ids: Tensor,
    generation_config: Any,
    model_kwargs: Any,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Runs each prompt once, then gives every beam or sample its rows, as beam search would."""
    copies = max(generation_config.num_beams or 1, generation_config.num_return_sequences or 1)
    inputs = {**model_kwargs, "input_ids": input_ids}
    if copies > 1 and _may_run_once(model, generation_config, inputs, copies):
        cache, prompts = _cache_in(model_kwargs), input_ids[::copies]
        once = {x: y[::copies] if isinstance(y, Tensor) else y for x, y in model_kwargs.items()}
        empty = copy.deepcopy(cache.layers)
        outputs = original(model, prompts, generation_config, once, *args, **kwargs)
        if not _keeps_more(model, outputs, cache, len(prompts)):
            origins = torch.arange(len(input_ids), device=input_ids.device) // copies
            cache.reorder_cache(origins)
            outputs["logits"] = outputs["logits"][origins]
            return outputs
        _keeping_more.add(type(model))
        cache.layers = empty
    return original(model, input_ids, generation_config, model_kwargs, *args, **kwargs)
