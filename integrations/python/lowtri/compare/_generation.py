"""Times the tokens of transformers' generate(), on whichever cache it chooses for itself."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
import transformers

from lowtri.compare._contest import STEPS, Timed

# Takes the keywords of generate(), and holds the inputs itself.
Generate = Callable[..., Any]


class _Clock:
    """A logits processor. It dictates the tokens, so that both sides' logits stay comparable."""

    def __init__(self) -> None:
        self.times: list[float] = []
        self.logits: list[torch.Tensor] = []

    def __call__(self, tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self.times.append(time.perf_counter())
        self.logits.append(scores)
        dictated = torch.full_like(scores, -torch.inf)
        dictated[:, scores.shape[1] // 2] = 0
        return dictated


def clocked(generate: Generate, tokens: int, **keywords: Any) -> _Clock:
    processors = transformers.LogitsProcessorList([clock := _Clock()])
    greedy = {"do_sample": False, "num_beams": 1}
    generate(max_new_tokens=tokens, logits_processor=processors, **greedy, **keywords)
    return clock


@contextmanager
def caches_of(model: Any) -> Iterator[dict[str, Any]]:
    """The cache that the model returns meanwhile, by the name of its keyword."""
    found: dict[str, Any] = {}

    def keep(_model: Any, _inputs: Any, output: Any) -> None:
        found.update((name, x) for name, x in output.items() if isinstance(x, transformers.Cache))

    with model.register_forward_hook(keep):
        yield found


class Tokens:
    """The steps after a prompt. It is read once, if the cache can be cut back to it."""

    def __init__(self, model: Any, generate: Generate) -> None:
        self.model, self.generate = model, generate
        self.kept: dict[str, Any] = {}

    def __call__(self) -> Timed:
        if caches := self.kept:
            clock = clocked(self.generate, STEPS + 1, **caches)
        else:
            with caches_of(self.model) as caches:
                clock = clocked(self.generate, STEPS + 1)
        self.kept = {}
        if not self.model.config.is_encoder_decoder:
            with suppress(ValueError, RuntimeError):  # as from a window that has slid
                for cache in caches.values():
                    cache.crop(-STEPS - 1)
                self.kept = caches
        logits = torch.stack(clock.logits)
        return Timed([logits], clock.times[0], clock.times[-1], len(clock.times) - 1)
