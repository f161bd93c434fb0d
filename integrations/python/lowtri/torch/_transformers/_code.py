"""What a layer's class says about itself, read from its compiled code. Each answer is cached."""

import dis
import functools
import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any

from transformers import AttentionInterface, PreTrainedModel

_REGISTRIES = frozenset({"ALL_ATTENTION_FUNCTIONS", "AttentionInterface"})


def _methods(layer_class: Any) -> Iterator[FunctionType]:
    """The subclass's first, each with the functions that it wraps."""
    for base in layer_class.__mro__:
        if base not in PreTrainedModel.__mro__:
            for each in vars(base).values():
                yield from _unwrapped(getattr(each, "__func__", each))


def _unwrapped(function: Any) -> Iterator[FunctionType]:
    while inspect.isfunction(function):
        yield function
        function = getattr(function, "__wrapped__", None)


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _with_inner(inner)


@functools.cache
def names_reached(layer_class: Any) -> frozenset[str]:
    """The globals and attributes that a class's methods use, and the functions that those call."""
    waiting, seen, names = list(_methods(layer_class)), set(), set[str]()
    while waiting:
        function = waiting.pop()
        library = (function.__module__ or "").startswith(("torch.", "transformers.masking_utils"))
        if library or function in seen:
            continue
        seen.add(function)
        for name in (name for code in _with_inner(function.__code__) for name in code.co_names):
            value = function.__globals__.get(name)
            names |= _REGISTRIES if isinstance(value, AttentionInterface) else {name}
            waiting += _unwrapped(value)
    return frozenset(names)


def uses_the_registry(layer_class: Any) -> bool:
    return not _REGISTRIES.isdisjoint(names_reached(layer_class))


@functools.cache
def eager_function(layer_class: Any) -> Callable[..., Any] | None:
    """The function with "eager" in its name that the layer chooses from, if there is just one."""
    for method in _methods(layer_class):
        named = (method.__globals__.get(x) for x in method.__code__.co_names if "eager" in x)
        if found := set(filter(inspect.isfunction, named)):
            return found.pop() if len(found) == 1 else None
    return None


def reads(function: Callable[..., Any], name: str) -> bool:
    """Whether a function uses a variable, an attribute or a key of this name."""
    steps = (step for each in _unwrapped(function) for step in dis.get_instructions(each))
    return any(name in _flat(step.argval) for step in steps)


def _flat(constant: Any) -> tuple[Any, ...]:
    return constant if isinstance(constant, tuple) else (constant,)


def _spells_out(layer_class: Any, text: str) -> bool:
    """Whether a class's methods hold this text as a string, or as the keyword of a call."""
    codes = (code for method in _methods(layer_class) for code in _with_inner(method.__code__))
    return any(text in _flat(constant) for code in codes for constant in code.co_consts)


def _classes_beside(function: Callable[..., Any]) -> list[Any]:
    found = getattr(function, "__globals__", {}).values()
    return [x for x in found if inspect.isclass(x) and x.__module__ == function.__module__]


@functools.cache
def gets_what_eager_gets(layer_class: Any) -> bool:
    """Whether the layer has an eager function, and its file never asks if the name is "eager"."""
    eager = eager_function(layer_class)
    if eager is None:
        return False
    return not any(_spells_out(each, "eager") for each in (layer_class, *_classes_beside(eager)))


@functools.cache
def merely_passes_through(layer_class: Any, name: str) -> bool:
    """Whether an argument is meant for another part of the model, and came along in **kwargs.

    Then some forward in the layer's file declares it, while the layer never spells it out as a
    keyword, and its eager function never reads it.
    """
    eager = eager_function(layer_class)
    if eager is None or reads(eager, name) or _spells_out(layer_class, name):
        return False
    forwards = (getattr(each, "forward", None) for each in _classes_beside(eager))
    return any(name in inspect.signature(each).parameters for each in forwards if callable(each))
