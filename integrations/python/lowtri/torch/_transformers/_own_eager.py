"""A layer's own eager attention function, which defines the right answer for that layer.

Nothing obliges a layer to pass on all that its eager function uses: that may read a softcap from
the module, say. So each layer's function is tried on a few tokens, against lowtri's reading, once
for each kind of call.
"""

import functools
import inspect
import math
import weakref
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn
from torch.fx.experimental.symbolic_shapes import guard_scalar

from lowtri._tensors import watch_test
from lowtri._torch_internals import is_wrapped
from lowtri.torch._transformers import _source
from lowtri.torch._transformers._arguments import refusal
from lowtri.torch._transformers._fallback import Scores, causal_mask, unfused

_TRIAL_TOKENS = 6
_MOST_TRIAL_SCORES = 2**26
_TOLERANCE = 2e-3
_NO_DROPOUT = nn.Dropout(0.0)

_is_watched = watch_test()
_passed: weakref.WeakKeyDictionary[Any, set[tuple[Any, ...]]] = weakref.WeakKeyDictionary()


class _Call(NamedTuple):
    """What a trial takes from the real call, all of it constant to a compiler."""

    layer_class: Any
    masked: bool
    causal: bool  # by an argument, or by the mask
    shapes: list[list[tuple[int, ...]]]  # of Q, K and V, to be tried in turn
    keywords: dict[str, Any]  # the numbers that lowtri applies, and each argument that is None
    tensors: dict[str, int]  # the rank of each tensor that lowtri applies
    dropped: list[str]  # the arguments that it does not apply


class _Dropped:
    """Takes the place of an argument that lowtri drops. Any use of it raises."""

    def _fail(self, *_: Any) -> NoReturn:
        raise TypeError("it uses an argument that lowtri does not apply")

    __getattribute__ = __bool__ = __eq__ = __hash__ = _fail


def _random(*shape: int, seed: int = 0) -> Tensor:
    generator = torch.Generator().manual_seed(seed)
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")


def _real(value: Any) -> Any:
    """A tensor that has no values, as under export, gets the same ones wherever it appears."""
    if not isinstance(value, Tensor):
        return value
    plain = type(value) in (Tensor, nn.Parameter) and not value.is_meta
    if plain and not is_wrapped(value):
        return value.detach().cpu()
    return _random(*value.shape).to(value.dtype)


def _likeness(layer_class: Any, attributes: dict[str, Any]) -> Any:
    """A layer in evaluation mode. The real one may be in use, or in the hands of a tracer."""
    layer = object.__new__(layer_class)
    nn.Module.__init__(layer)
    vars(layer).update({name: _real(value) for name, value in attributes.items()}, training=False)
    return layer


def _agrees(eager: Any, layer: Any, shapes: Any, call: _Call, head_sinks: Tensor | None) -> bool:
    """Whether eager agrees on random inputs, whose scores are large enough to show a softcap."""
    q, k, v = (_random(*shape, seed=seed) for seed, shape in enumerate(shapes, 1))
    scale = call.keywords.get("scaling")
    q *= 4 / (scale * q.shape[3] ** 0.5 if scale else 1)
    mask = _random(len(q), 1, q.shape[2], k.shape[2], seed=4)
    if call.causal:
        visible = causal_mask(q, k, k.shape[2] - q.shape[2] if call.masked else 0)
        mask = (mask * call.masked).masked_fill(~visible, torch.finfo(mask.dtype).min)
    keywords: dict[str, Any] = call.keywords | dict.fromkeys(call.dropped, _Dropped())
    for name, rank in call.tensors.items():
        if name == "position_bias":
            keywords[name] = _random(*q.shape[:3], k.shape[2], seed=5)
        else:
            keywords[name] = head_sinks if rank == 1 else _random(*q.shape[:3], 1, seed=6)
    sinks = keywords.get("s_aux", keywords.get("sinks"))
    scores = Scores(scale, keywords.get("softcap"), keywords.get("position_bias"), sinks)
    ours, _ = unfused(q, k, v, mask if call.masked or call.causal else None, scores)

    # What the layer left out keeps eager's default, which need not be lowtri's.
    for name, parameter in list(inspect.signature(eager).parameters.items())[5:]:
        if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD:
            keywords.setdefault(name, 0.0 if name == "dropout" else None)
    expected = eager(layer, q, k, v, mask if call.masked else None, **keywords)[0]
    return bool((ours.transpose(1, 2).reshape(expected.shape) - expected).abs().max() < _TOLERANCE)


def _fault(eager: Any, layer: Any, call: _Call, head_sinks: Tensor | None) -> str | None:
    # It might use one only at lengths beyond the trial's.
    if read := [name for name in call.dropped if _source.reads(eager, name)]:
        return f"reads `{read[0]}`, which lowtri does not apply"
    errors = []
    for shapes in call.shapes:
        try:
            with torch.no_grad(), torch.autocast("cpu", enabled=False):
                agrees = _agrees(eager, layer, shapes, call, head_sinks)
        except Exception as error:
            errors.append(f"{type(error).__name__}: {error}")
        else:
            return None if agrees else "does not compute what its arguments describe"
    return f"cannot be checked, since it fails on random inputs ({errors[0]})"


def _trial(call: _Call, head_sinks: Tensor | None, attributes: dict[str, Any]) -> str | None:
    functions = _source.eager_functions(call.layer_class)
    if not functions and _source.mentions(call.layer_class, "get_interface"):
        return "its eager function cannot be found, so it cannot be checked"
    layer = _likeness(call.layer_class, attributes)
    for eager in functions:
        if fault := _fault(eager, layer, call, _real(head_sinks)):
            return f"its {eager.__name__} {fault}"
    return None


def _cause_to_refuse(call: Any, head_sinks: Tensor | None, /, **attributes: Any) -> str | None:
    trial = functools.partial(_trial, _Call(*call), head_sinks, attributes)
    if not (torch.compiler.is_compiling() or _is_watched()):
        return trial()
    # A tracer would record the trial, or run it without values. But each follows only one thread.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(trial).result()


def _words_of_eager(layer_class: Any) -> tuple[str, ...] | None:
    return _source.words_of_eager(layer_class)


# The compiler runs these as it traces, and does not look inside.
torch.compiler.assume_constant_result(_cause_to_refuse)
torch.compiler.assume_constant_result(_words_of_eager)


def _constant(value: Any) -> Any:
    """A compiler may hold a number as a symbol."""
    if type(value) in (int, float, torch.SymInt, torch.SymFloat):
        return guard_scalar(value)
    return _NO_DROPOUT if isinstance(value, nn.Dropout) else value


def _attributes(module: nn.Module) -> dict[str, Any]:
    tables = vars(module), module._parameters, module._buffers, module._modules
    # Layers share one compiled graph only if they agree in all that is read here.
    layer_class: Any = type(module)
    if not torch.compiler.is_dynamo_compiling() or (words := _words_of_eager(layer_class)) is None:
        return {name: _constant(value) for each in tables for name, value in each.items()}
    names = [x for x in words if any(x in each for each in tables)]
    return {name: _constant(getattr(module, name)) for name in names}


def _shapes(qkv: tuple[Tensor, ...]) -> list[list[tuple[int, ...]]]:
    short: list[tuple[int, ...]] = [
        (1, _constant(int(x.shape[1])), _TRIAL_TOKENS, _constant(int(x.shape[3]))) for x in qkv
    ]
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return [short]
    actual = [tuple(each.shape) for each in qkv]  # for a function that holds one fixed length
    affordable = math.prod(actual[0][:3]) * actual[1][2] <= _MOST_TRIAL_SCORES
    return [short, actual] if affordable else [short]


def check(
    module: Any,
    qkv: tuple[Tensor, ...],
    masked: bool,
    causal: bool,
    applied: dict[str, Any],
    others: dict[str, Any],
) -> None:
    """Refuses a layer whose eager function does more than `applied` says, or cannot be tried."""
    if not isinstance(module, nn.Module):
        return
    given = [name for name, value in (applied | others).items() if value is not None]
    kind, remembers = (masked, causal, *given), not torch.compiler.is_compiling()
    if remembers and kind in _passed.get(module, ()):
        return

    applied = {name: value for name, value in applied.items() if value is not None}
    tensors = {
        x: each.ndim for x, each in applied.items() if isinstance(each, Tensor) and each.ndim
    }
    keywords = {name: _constant(value) for name, value in applied.items() if name not in tensors}
    keywords |= {name: None for name in others if name not in given}
    dropped = [name for name in others if name in given]
    sinks = applied.get("s_aux", applied.get("sinks"))
    head_sinks = sinks if sinks is not None and sinks.ndim == 1 else None
    call = type(module), masked, causal, _shapes(qkv), keywords, tensors, dropped
    if cause := _cause_to_refuse(call, head_sinks, **_attributes(module)):
        raise refusal(module, cause)
    if remembers:
        _passed.setdefault(module, set()).add(kind)
