"""What a layer's source says about it. Source that cannot be read may say anything."""

import ast
import contextlib
import functools
import inspect
from collections.abc import Iterable
from types import FunctionType
from typing import Any

from transformers import AttentionInterface, GenerationMixin, PreTrainedModel

_LIBRARIES = ("torch.", "transformers.masking_utils", "transformers.utils")
_ANYTHING = "*"


def _functions(values: Iterable[Any]) -> list[FunctionType]:
    return [
        x
        for x in map(inspect.unwrap, filter(inspect.isfunction, values))
        if type(x) is FunctionType
    ]


@functools.cache
def _methods(layer_class: Any) -> list[FunctionType]:
    """The subclass's first."""
    bases = [x for x in layer_class.__mro__ if x not in (*PreTrainedModel.__mro__, GenerationMixin)]
    members = (each for base in bases for each in vars(base).values())
    return _functions(getattr(each, "__func__", getattr(each, "fget", each)) for each in members)


@functools.cache
def _words(function: FunctionType) -> set[str]:
    """The names and attributes in its body, and after a quote, its strings and keywords."""
    try:
        source = inspect.getsource(function)
        tree = ast.parse(f"if 1:\n{source}" if source[0].isspace() else source)
    except (OSError, SyntaxError):
        return {_ANYTHING, *function.__globals__}
    body = next((x for x in ast.walk(tree) if isinstance(x, ast.FunctionDef)), tree).body
    words = set()
    for node in (node for statement in body for node in ast.walk(statement)):
        match node:
            case ast.Name(id=word) | ast.Attribute(attr=word):
                words.add(word)
            case ast.Constant(value=str(word)) | ast.keyword(arg=str(word)):
                words.add(f"'{word}")
    return words


def _may_hold(functions: Iterable[FunctionType], *words: str) -> bool:
    return any(not _words(each).isdisjoint((_ANYTHING, *words)) for each in functions)


def _named_in(function: FunctionType) -> dict[str, Any]:
    """What it finds among its globals, or in a module that it names."""
    names = sorted(_words(function))
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for module in list(filter(inspect.ismodule, found.values())):
        found |= {name: vars(module)[name] for name in names if name in vars(module)}
    return found


@functools.cache
def _reached(layer_class: Any, *roots: FunctionType) -> list[FunctionType]:
    """The roots or else all methods, then all that those call, short of the libraries."""
    waiting, reached = list(roots or _methods(layer_class)), []
    for function in waiting:
        if function not in reached and not (function.__module__ or "").startswith(_LIBRARIES):
            reached.append(function)
            waiting += _functions(map(function.__globals__.get, sorted(_words(function))))
            waiting += [each for each in _methods(layer_class) if each.__name__ in _words(function)]
    return reached


def mentions(layer_class: Any, *names: str) -> bool:
    return _may_hold(_reached(layer_class), *names)


@functools.cache
def uses_the_registry(layer_class: Any) -> bool:
    named = (each for function in _reached(layer_class) for each in _named_in(function).values())
    return any(x is AttentionInterface or isinstance(x, AttentionInterface) for x in named)


def _takes(function: Any, positional: int) -> bool:
    """Whether it takes at least this many arguments, and then any keyword."""
    takes = inspect.getfullargspec(inspect.unwrap(function))
    return takes.varkw is not None and len(takes.args) >= positional


@functools.cache
def eager_functions(layer_class: Any) -> list[FunctionType]:
    """What the layer may call in lowtri's place: known by its name, or else by its signature."""
    for function in _reached(layer_class):
        named = _named_in(function)
        with contextlib.suppress(ValueError):  # a cell that is still empty
            named |= inspect.getclosurevars(function).nonlocals
        named = {name: each for name, each in named.items() if inspect.isfunction(each)}
        found = [each for name, each in named.items() if "eager" in name]
        if not found and _may_hold([function], "get_interface"):
            found = [each for each in named.values() if _takes(each, 5)]
        if found:
            return found
    return []


def reads(function: FunctionType, name: str) -> bool:
    """Whether a function uses a parameter of this name, or holds the name as a key."""
    is_parameter = name in inspect.signature(function).parameters
    return _may_hold(_functions([function]), f"'{name}", *[name] * is_parameter)


def words_of_eager(layer_class: Any) -> tuple[str, ...] | None:
    """Every name under which the eager functions could ask the layer for an attribute, if known."""
    roots = _functions(eager_functions(layer_class))
    words = {
        x.lstrip("'") for each in roots and _reached(layer_class, *roots) for x in _words(each)
    }
    return None if _ANYTHING in words else tuple(sorted(words))


def _others_spell_out(layer_class: Any, text: str) -> bool:
    """Whether another class beside the layer, or beside its eager function, holds this text."""
    classes = {
        each
        for function in _functions(eager_functions(layer_class)) + _methods(layer_class)[:1]
        for each in function.__globals__.values()
        if inspect.isclass(each) and each.__module__ == function.__module__
    }
    others: list[Any] = [
        x for x in classes.difference(layer_class.__mro__) if hasattr(x, "forward")
    ]
    return any(_may_hold(_methods(each), f"'{text}") for each in others)


@functools.cache
def gets_what_eager_gets(layer_class: Any) -> bool:
    """Whether the layer has an eager function, and its file never asks if the name is "eager"."""
    asks = _may_hold(_methods(layer_class), "'eager") or _others_spell_out(layer_class, "eager")
    return bool(eager_functions(layer_class)) and not asks


@functools.cache
def merely_passes_through(layer_class: Any, name: str) -> bool:
    """Whether an argument only came along in **kwargs, from the caller or for another layer.

    Outer layers that name it, and ask if the name is "eager", may put it in eager's mask alone.
    """
    forward = getattr(layer_class, "forward", None)
    if not (forward and _takes(forward, 0)) or _may_hold(_methods(layer_class), f"'{name}"):
        return False
    return not (_others_spell_out(layer_class, "eager") and _others_spell_out(layer_class, name))
