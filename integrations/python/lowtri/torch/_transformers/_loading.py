"""Refuses a model that would never call lowtri, when it is loaded or switched.

transformers lets any model take any registered name, and has no hook for vetting one. So three
methods of PreTrainedModel are wrapped. They change only models that ask for "lowtri".
"""

import inspect
import sys
import warnings
import weakref
from typing import Any

import torch
from transformers import AttentionInterface, PreTrainedModel

from lowtri._torch_internals import pre_hooks
from lowtri.torch._switch import switch
from lowtri.torch._transformers._arguments import refusal
from lowtri.torch._transformers._attention import attention
from lowtri.torch._transformers._internals import implementation_of
from lowtri.torch._transformers._source import mentions, uses_the_registry
from lowtri.torch._transformers._sparse import pass_padding_on

_BY_HAND = ("softmax", "Softmax", "scaled_dot_product_attention")

# The implementation that each model was loaded with, or last set to.
_chosen: weakref.WeakKeyDictionary[PreTrainedModel, str | None] = weakref.WeakKeyDictionary()


def is_for_lowtri(implementation: str | None) -> bool:
    return implementation == "lowtri" or (implementation == "sdpa" and switch.held)


def warn_if_left_on_eager(model: PreTrainedModel) -> None:
    if implementation_of(model) == "eager" and is_for_lowtri(_chosen.get(model)):
        warnings.warn(
            f'{type(model).__name__} has been switched to "eager" attention, as transformers does '
            "for Whisper's word timestamps. It stays there, without lowtri, until you call "
            f'set_attn_implementation("{_chosen.pop(model)}").',
            stacklevel=2,
        )


def _can_call_lowtri(layer: torch.nn.Module) -> bool:
    layer_class: Any = type(layer)
    held = vars(layer).values()
    return uses_the_registry(layer_class) or any(
        each is attention or isinstance(each, AttentionInterface) for each in held
    )


def _attends_by_hand(layer_class: Any) -> bool:
    named = "Attention" in layer_class.__name__ and not layer_class.__module__.startswith("torch.")
    return named and mentions(layer_class, *_BY_HAND)


def _asks_for_lowtri(layer: torch.nn.Module, default: bool) -> bool:
    return implementation_of(layer, "lowtri" if default else None) == "lowtri"


def _check_layers(model: PreTrainedModel) -> None:
    if not any(map(_can_call_lowtri, model.modules())):
        raise refusal(model, "none of its layers uses transformers' AttentionInterface")


def _check_settings(model: PreTrainedModel) -> None:
    served = [layer for layer in model.modules() if _can_call_lowtri(layer)]
    if not any(_asks_for_lowtri(layer, default=True) for layer in served):
        raise refusal(model, "transformers did not pass the setting on to any of its layers")
    for layer in served:
        picks_blocks = hasattr(getattr(layer, "indexer", None), "block_size")
        is_hooked = pass_padding_on in pre_hooks(layer)
        if picks_blocks and not is_hooked and mentions(type(layer), "'block_indices"):
            layer.register_forward_pre_hook(pass_padding_on, with_kwargs=True)
    others = {type(layer) for layer in model.modules()} - {type(layer) for layer in served}
    own = [each.__name__ for each in others if _attends_by_hand(each)]
    if own:
        warnings.warn(
            f"lowtri serves only part of {type(model).__name__}. These layers keep attention code "
            f"of their own: {', '.join(sorted(own))}",
            stacklevel=2,
        )


def _is_being_built_into_another(model: PreTrainedModel) -> bool:
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_code.co_name == "__init__":
            builder = frame.f_locals.get("self")
            if isinstance(builder, PreTrainedModel) and builder is not model:
                return True
    return False


def _extend_class_tables(model: PreTrainedModel) -> None:
    """Older models pick a layer's class from a table by name. Those layers get the eager class."""
    for base in type(model).__mro__:
        for table in list(getattr(sys.modules.get(base.__module__), "__dict__", {}).values()):
            if type(table) is dict and inspect.isclass(table.get("eager")):
                table.setdefault("lowtri", table["eager"])


def _mentions_lowtri(request: Any) -> bool:
    if isinstance(request, dict):
        return any(map(_mentions_lowtri, request.values()))
    return bool(request == "lowtri")


def get_correct_attn_implementation(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    name = original(model, *args, **kwargs)
    if name == "lowtri":
        _extend_class_tables(model)
    return name


def post_init(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    asked = any(_asks_for_lowtri(layer, default=False) for layer in model.modules())
    if asked and not _is_being_built_into_another(model):
        _check_layers(model)
        _check_settings(model)
    _chosen[model] = implementation_of(model)
    return original(model, *args, **kwargs)


def set_attn_implementation(
    original: Any, model: Any, attn_implementation: Any, *args: Any, **kwargs: Any
) -> None:
    if asked := _mentions_lowtri(attn_implementation):
        _check_layers(model)
    original(model, attn_implementation, *args, **kwargs)
    for part in model.modules():
        if isinstance(part, PreTrainedModel):
            _chosen[part] = implementation_of(part)
    if asked:
        _check_settings(model)
