"""A layer's own eager attention function, which defines the right answer for that layer.

Nothing obliges a layer to pass on all that its eager function uses: that may read a softcap from
the module, say. So each layer's function is tried once on a few tokens, against lowtri's reading.
"""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from lowtri._tensors import watch_test
from lowtri.torch._transformers._arguments import IN_THE_MASK, refusal
from lowtri.torch._transformers._code import eager_function, reads
from lowtri.torch._transformers._fallback import Scores, causal_mask, unfused

_TRIAL_TOKENS = 6
_TOLERANCE = 2e-3

_is_watched = watch_test()  # a tracer would record the trial, or run it without values
_checked: weakref.WeakSet[Any] = weakref.WeakSet()


def is_unchecked(module: Any) -> bool:
    layer_class: Any = type(module)
    return eager_function(layer_class) is not None and module not in _checked


def _trial(
    eager: Callable[..., Any],
    module: torch.nn.Module,
    shapes: list[tuple[int, ...]],
    masked: bool,
    causal: bool,
    scores: Scores,
    given: dict[str, Any],
) -> bool:
    """Whether eager agrees on random inputs, whose scores are large enough to show a softcap."""
    generator = torch.Generator().manual_seed(0)
    device = next((each.device for each in module.parameters()), "cpu")

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu").to(device)

    q, k, v = (random(*shape) for shape in shapes)
    q *= 4 / (scores.scale * q.shape[3] ** 0.5 if scores.scale else 1)
    mask = random(len(q), 1, q.shape[2], k.shape[2]) if masked else None
    given = dict(given)
    if scores.position_bias is not None:
        given["position_bias"] = random(*q.shape[:3], k.shape[2])
        scores = scores._replace(position_bias=given["position_bias"])
    if scores.sinks is not None and scores.sinks.ndim > 1:
        given["sinks" if "sinks" in given else "s_aux"] = sinks = random(*q.shape[:3], 1)
        scores = scores._replace(sinks=sinks)
    expected = eager(module, q, k, v, mask, scaling=scores.scale, dropout=0.0, **given)[0]
    ours, _ = unfused(q, k, v, causal_mask(q, k) if causal else mask, scores)
    return bool((ours.transpose(1, 2).reshape(expected.shape) - expected).abs().max() < _TOLERANCE)


def check(
    module: torch.nn.Module,
    qkv: tuple[Tensor, Tensor, Tensor],
    masked: bool,
    causal: bool,
    scores: Scores,
    given: dict[str, Any],
) -> None:
    """Refuses a layer whose eager function does more than the arguments `given` to lowtri say."""
    layer_class: Any = type(module)
    eager = eager_function(layer_class)
    if eager is None or qkv[0].is_meta or _is_watched():
        return
    # These depend on the length, so that a short trial would not show them.
    for name in sorted(IN_THE_MASK):
        if given.get(name) is not None and reads(eager, name):
            raise refusal(module, f"its {eager.__name__} applies `{name}` apart from the mask")

    actual = [tuple(each.shape) for each in qkv]
    short: list[tuple[int, ...]] = [
        (1, heads, _TRIAL_TOKENS, width) for _, heads, _, width in actual
    ]
    training = [each for each in module.modules() if each.training]
    agrees = True
    with torch.no_grad(), torch.autocast(qkv[0].device.type, enabled=False):
        for each in training:
            each.training = False
        try:
            for shapes in (short, actual):
                try:
                    agrees = _trial(eager, module, shapes, masked, causal, scores, given)
                    break
                except (RuntimeError, TypeError, IndexError, AttributeError):
                    continue  # it holds something of a fixed length, or cannot run at all
        finally:
            for each in training:
                each.training = True
    if not agrees:
        raise refusal(module, f"its {eager.__name__} computes more than its arguments describe")
    _checked.add(module)
