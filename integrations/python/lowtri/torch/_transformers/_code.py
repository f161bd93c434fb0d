"""What a layer's class says about itself, read from its compiled code. Each answer is cached."""

import contextlib
import dis
import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from transformers import AttentionInterface, PreTrainedModel

_REGISTRIES = frozenset({"ALL_ATTENTION_FUNCTIONS", "AttentionInterface"})


def _methods(layer_class: Any) -> Iterator[FunctionType]:
    """The subclass's first, each with the functions that it wraps."""
    for base in layer_class.__mro__:
        if base not in PreTrainedModel.__mro__:
            for each in vars(base).values():
                yield from _unwrapped(getattr(each, "__func__", getattr(each, "fget", each)))


def _unwrapped(function: Any) -> Iterator[FunctionType]:
    while inspect.isfunction(function):
        yield function
        function = getattr(function, "__wrapped__", None)


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _with_inner(inner)


def _reached(functions: Iterable[FunctionType]) -> Iterator[FunctionType]:
    """These, and the functions that they call by a global name, short of the libraries."""
    waiting, seen = list(functions), set()
    while waiting:
        function = waiting.pop()
        library = (function.__module__ or "").startswith(("torch.", "transformers.masking_utils"))
        if not library and function not in seen:
            seen.add(function)
            yield function
            for name in _names(function):
                waiting += _unwrapped(function.__globals__.get(name))


def _names(function: FunctionType) -> set[str]:
    """The globals and attributes that it uses."""
    return {name for code in _with_inner(function.__code__) for name in code.co_names}


def _strings(function: FunctionType) -> set[str]:
    """Its string constants, among which are the keywords of its calls."""
    constants = (each for code in _with_inner(function.__code__) for each in code.co_consts)
    return {text for each in constants for text in _flat(each) if isinstance(text, str)}


def _flat(constant: Any) -> tuple[Any, ...]:
    return tuple(constant) if isinstance(constant, tuple | frozenset) else (constant,)


@functools.cache
def names_reached(layer_class: Any) -> frozenset[str]:
    """The globals and attributes that a class's methods use, and the functions that those call."""
    names = set[str]()
    for function in _reached(_methods(layer_class)):
        for name in _names(function):
            is_registry = isinstance(function.__globals__.get(name), AttentionInterface)
            names |= _REGISTRIES if is_registry else {name}
    return frozenset(names)


def uses_the_registry(layer_class: Any) -> bool:
    return not _REGISTRIES.isdisjoint(names_reached(layer_class))


def _takes_any_keyword(function: Callable[..., Any]) -> bool:
    parameters = inspect.signature(function).parameters.values()
    return any(each.kind is each.VAR_KEYWORD for each in parameters)


def _has_the_signature_of_attention(function: Callable[..., Any]) -> bool:
    """The layer, Q, K, V and the mask, then any keyword."""
    return _takes_any_keyword(function) and inspect.unwrap(function).__code__.co_argcount >= 5


def _functions_named_in(function: FunctionType) -> dict[str, Any]:
    """Those that it finds among its globals, in its closure, or in a module that it names."""
    names = sorted(_names(function))
    found = {name: function.__globals__.get(name) for name in names}
    for module in list(filter(inspect.ismodule, found.values())):
        found |= {name: vars(module)[name] for name in names if name in vars(module)}
    with contextlib.suppress(ValueError):  # a cell that is still empty
        found |= inspect.getclosurevars(function).nonlocals
    return {name: each for name, each in found.items() if inspect.isfunction(each)}


@functools.cache
def eager_functions(layer_class: Any) -> tuple[Callable[..., Any], ...]:
    """What the layer may call in lowtri's place: known by its name, or else by its signature."""
    methods = list(_methods(layer_class))
    for function in (*methods, *_reached(methods)):
        used = _functions_named_in(function)
        found = [each for name, each in used.items() if "eager" in name]
        if not found and "get_interface" in _names(function):
            found = list(filter(_has_the_signature_of_attention, used.values()))
        if found:
            return tuple(found)
    return ()


def reads(function: Callable[..., Any], name: str) -> bool:
    """Whether a function uses a parameter of this name, or holds the name as a key."""
    if name not in inspect.signature(function).parameters:
        return any(name in _strings(each) for each in _unwrapped(function))
    steps = (step for each in _unwrapped(function) for step in dis.get_instructions(each))
    return any(name in _flat(step.argval) for step in steps)


@functools.cache
def words_of_eager(layer_class: Any) -> tuple[str, ...]:
    """Every name under which the layer's eager functions could ask it for an attribute."""
    words = set[str]()
    waiting = [each for eager in eager_functions(layer_class) for each in _unwrapped(eager)]
    while new := {x for each in _reached(waiting) for x in _names(each) | _strings(each)} - words:
        words |= new
        waiting = [each for each in _methods(layer_class) if each.__name__ in new]
    return tuple(sorted(words))


def _spells_out(layer_class: Any, text: str) -> bool:
    return any(text in _strings(method) for method in _methods(layer_class))


def _others_spell_out(layer_class: Any, text: str) -> bool:
    """Whether another class beside the layer, or beside its eager function, holds this text."""
    functions = [*eager_functions(layer_class), *itertools.islice(_methods(layer_class), 1)]
    classes = {
        each
        for function in functions
        for each in getattr(function, "__globals__", {}).values()
        if inspect.isclass(each) and each.__module__ == function.__module__
    }
    return any(_spells_out(each, text) for each in classes.difference(layer_class.__mro__))


@functools.cache
def gets_what_eager_gets(layer_class: Any) -> bool:
    """Whether the layer has an eager function, and its file never asks if the name is "eager"."""
    asks = _spells_out(layer_class, "eager") or _others_spell_out(layer_class, "eager")
    return bool(eager_functions(layer_class)) and not asks


@functools.cache
def merely_passes_through(layer_class: Any, name: str) -> bool:
    """Whether an argument only came along in **kwargs, from the caller or for another layer.

    Outer layers that name it, and ask if the name is "eager", may put it in eager's mask alone.
    """
    forward = getattr(layer_class, "forward", None)
    if not (forward and _takes_any_keyword(forward)) or _spells_out(layer_class, name):
        return False
    return not (_others_spell_out(layer_class, name) and _others_spell_out(layer_class, "eager"))
