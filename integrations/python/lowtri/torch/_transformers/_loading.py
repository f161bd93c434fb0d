"""Refuses a model that would never call lowtri, when it is loaded or switched.

transformers lets any model take any registered name, and has no hook for vetting one. So three
methods of PreTrainedModel are wrapped. They act only on models that ask for "lowtri".
"""

import functools
import inspect
import sys
import warnings
from collections.abc import Callable
from typing import Any

import torch
from transformers import AttentionInterface, PreTrainedModel

from lowtri.torch._transformers._arguments import refusal
from lowtri.torch._transformers._attention import attention
from lowtri.torch._transformers._code import names_reached, uses_the_registry

_BY_HAND = {"softmax", "Softmax", "scaled_dot_product_attention"}


def _can_call_lowtri(layer: torch.nn.Module) -> bool:
    held = vars(layer).values()
    return uses_the_registry(type(layer)) or any(
        each is attention or isinstance(each, AttentionInterface) for each in held
    )


def _attends_by_hand(layer_class: Any) -> bool:
    named = "Attention" in layer_class.__name__ and not layer_class.__module__.startswith("torch.")
    return named and not _BY_HAND.isdisjoint(names_reached(layer_class))


def _asks_for_lowtri(layer: torch.nn.Module, default: bool) -> bool:
    config = getattr(layer, "config", None)
    return getattr(config, "_attn_implementation", "lowtri" if default else None) == "lowtri"


def _check_layers(model: PreTrainedModel) -> None:
    if not any(map(_can_call_lowtri, model.modules())):
        raise refusal(model, "none of its layers uses transformers' AttentionInterface")


def _check_settings(model: PreTrainedModel) -> None:
    served = [layer for layer in model.modules() if _can_call_lowtri(layer)]
    if not any(_asks_for_lowtri(layer, default=True) for layer in served):
        raise refusal(model, "transformers did not pass the setting on to any of its layers")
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


def _wrap(wrapper: Callable[..., Any]) -> None:
    name = wrapper.__name__.removeprefix("_")
    original = getattr(PreTrainedModel, name)

    @functools.wraps(original)
    def method(self: PreTrainedModel, *args: Any, **kwargs: Any) -> Any:
        return wrapper(original, self, *args, **kwargs)

    setattr(PreTrainedModel, name, method)


def _get_correct_attn_implementation(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    name = original(model, *args, **kwargs)
    if name == "lowtri":
        _extend_class_tables(model)
    return name


def _post_init(original: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    asked = any(_asks_for_lowtri(layer, default=False) for layer in model.modules())
    if asked and not _is_being_built_into_another(model):
        _check_layers(model)
        _check_settings(model)
    return original(model, *args, **kwargs)


def _set_attn_implementation(
    original: Any, model: Any, attn_implementation: Any, *args: Any, **kwargs: Any
) -> None:
    if asked := _mentions_lowtri(attn_implementation):
        _check_layers(model)
    original(model, attn_implementation, *args, **kwargs)
    if asked:
        _check_settings(model)


@functools.cache
def watch_models() -> None:
    for wrapper in (_get_correct_attn_implementation, _post_init, _set_attn_implementation):
        _wrap(wrapper)
