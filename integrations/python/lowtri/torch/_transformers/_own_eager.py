"""A layer's own eager attention function, which defines the right answer for that layer.

Nothing obliges a layer to pass on all that its eager function uses: that may read a softcap from
the module, say. So each layer's function is tried once on a few tokens, against lowtri's reading.
"""

import contextlib
import inspect
import math
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lowtri._tensors import watch_test
from lowtri.torch._transformers._arguments import IN_THE_MASK, refusal
from lowtri.torch._transformers._code import eager_function, reads
from lowtri.torch._transformers._fallback import Scores, causal_mask, unfused

_TRIAL_TOKENS = 6
_MOST_TRIAL_SCORES = 2**26
_TOLERANCE = 2e-3

_is_watched = watch_test()  # a tracer would record the trial, or run it without values
_checked: weakref.WeakKeyDictionary[Any, set[tuple[bool, bool]]] = weakref.WeakKeyDictionary()


class Call(NamedTuple):
    """What a trial takes from the real call. `causal` is so by an argument, or by the mask."""

    masked: bool
    causal: bool
    scores: Scores
    keywords: dict[str, Any]


def is_checked(module: Any, masked: bool, causal: bool) -> bool:
    """Also true of a layer that has no eager function to try."""
    layer_class: Any = type(module)
    if eager_function(layer_class) is None or not isinstance(module, torch.nn.Module):
        return True
    return (masked, causal) in _checked.get(module, ())


@contextlib.contextmanager
def _deterministic(module: torch.nn.Module, device: torch.device) -> Iterator[None]:
    training = [each for each in module.modules() if each.training]
    try:
        for each in training:
            each.training = False
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        for each in training:
            each.training = True


def _agrees(eager: Any, module: Any, shapes: list[Any], device: torch.device, call: Call) -> bool:
    """Whether eager agrees on random inputs, whose scores are large enough to show a softcap."""
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(device)

    scores, keywords = call.scores, dict(call.keywords)
    q, k, v = (random(*shape) for shape in shapes)
    q *= 4 / (scores.scale * q.shape[3] ** 0.5 if scores.scale else 1)
    mask = random(len(q), 1, q.shape[2], k.shape[2])
    if call.causal:
        visible = causal_mask(q, k, k.shape[2] - q.shape[2] if call.masked else 0)
        mask = (mask * call.masked).masked_fill(~visible, torch.finfo(mask.dtype).min)
    if scores.position_bias is not None:
        keywords["position_bias"] = random(*q.shape[:3], k.shape[2])
        scores = scores._replace(position_bias=keywords["position_bias"])
    if scores.sinks is not None and scores.sinks.ndim > 1:
        keywords["sinks" if "sinks" in keywords else "s_aux"] = sinks = random(*q.shape[:3], 1)
        scores = scores._replace(sinks=sinks)
    # What the layer left out keeps eager's default, which need not be lowtri's.
    for name, parameter in inspect.signature(eager).parameters.items():
        if name in ("scaling", "dropout") and parameter.default is parameter.empty:
            keywords.setdefault(name, 0.0 if name == "dropout" else None)

    expected = eager(module, q, k, v, mask if call.masked else None, **keywords)[0]
    ours, _ = unfused(q, k, v, mask if call.masked or call.causal else None, scores)
    return bool((ours.transpose(1, 2).reshape(expected.shape) - expected).abs().max() < _TOLERANCE)


def check(module: Any, qkv: tuple[Tensor, Tensor, Tensor], call: Call) -> None:
    """Refuses a layer whose eager function does more than the call's arguments say."""
    layer_class: Any = type(module)
    eager: Any = eager_function(layer_class)
    if qkv[0].is_meta or _is_watched():
        return
    # These depend on the length, so that a short trial would not show them.
    for name in sorted(IN_THE_MASK):
        if call.keywords.get(name) is not None and reads(eager, name):
            raise refusal(module, f"its {eager.__name__} applies `{name}` apart from the mask")

    actual = [each.shape for each in qkv]
    trials = [[(1, heads, _TRIAL_TOKENS, width) for _, heads, _, width in actual]]
    if math.prod(actual[0][:3]) * actual[1][2] <= _MOST_TRIAL_SCORES:
        trials.append(actual)  # for a function that holds something of a fixed length
    agrees = True  # one that cannot run at all defines no answer
    with _deterministic(module, qkv[0].device):
        for shapes in trials:
            with contextlib.suppress(RuntimeError, TypeError, IndexError, AttributeError):
                agrees = _agrees(eager, module, shapes, qkv[0].device, call)
                break
    if not agrees:
        raise refusal(module, f"its {eager.__name__} does not compute what its arguments describe")
    _checked.setdefault(module, set()).add((call.masked, call.causal))
