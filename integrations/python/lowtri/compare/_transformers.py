"""A text model of transformers, on its own attention and on lowtri's."""

import argparse
import cProfile
import inspect
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
import transformers

import lowtri.torch
from lowtri.compare._contest import MAX_ROUNDS, Outputs, Refusal, Side, Work

STEPS = MAX_ROUNDS + 2  # the most tokens that a row generates


def _load(name: str, dtype: str | None) -> Any:
    config = transformers.AutoConfig.from_pretrained(name)
    published = (getattr(transformers, each, None) for each in config.architectures or ())
    model_class = next(filter(None, published), transformers.AutoModel)
    model = model_class.from_pretrained(name, dtype=dtype or "auto").eval()
    if model.main_input_name != "input_ids":
        raise Refusal(
            f"it takes {model.main_input_name}, not text: export it to ONNX, and give that"
        )
    return model


def _share_in_lowtri(side: Side) -> float:
    side.switch_to()
    lowtri.torch.stats(reset=True)
    start = time.perf_counter()
    with cProfile.Profile() as profile:
        side.run()
    seconds = time.perf_counter() - start
    if not (counts := lowtri.torch.stats())["served"]:
        raise Refusal(f"lowtri served none of its attention: {counts}")
    native = [each for each in profile.getstats() if "lowtri._native" in str(each.code)]
    return sum(each.totaltime for each in native) / seconds


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        if options.dim:
            raise Refusal("--dim is for ONNX files")
        if options.threads:
            torch.set_num_threads(options.threads)
        torch.set_grad_enabled(False)
        transformers.logging.disable_progress_bar()
        self.batch = options.batch
        self.model = _load(options.model, options.dtype)
        self.stock = self.model.config._attn_implementation
        self.text_config = self.model.config.get_text_config()
        self.generates = self.model.can_generate() and not self.model.config.is_encoder_decoder
        positions = getattr(self.text_config, "max_position_embeddings", None) or 0
        # Some encoders keep two positions for padding.
        self.most_tokens = max(positions - STEPS if self.generates else positions // 8 * 8, 0)
        self.setting = (
            f"{type(self.model).__name__} in {self.model.dtype}, against {self.stock}, "
            f"on {torch.get_num_threads()} threads"
        )

    def works(self, length: int) -> Iterator[Work]:
        draws = torch.Generator().manual_seed(0)
        tokens = torch.randint(self.text_config.vocab_size, (self.batch, length), generator=draws)
        inputs: dict[str, Any] = {"input_ids": tokens}
        if self.model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = tokens[:, :1]
        if "logits_to_keep" in inspect.signature(self.model.forward).parameters:
            inputs["logits_to_keep"] = 1
        yield self._work(f"prompt of {length}", lambda: lambda: self.model(**inputs))
        if self.generates:
            yield self._work(f"token after {length}", lambda: self._stepper(inputs))

    def _stepper(self, inputs: dict[str, Any]) -> Callable[[], Any]:
        """The cache grows with each step, on both sides alike."""
        cache = self.model(**inputs, use_cache=True).past_key_values
        token = inputs["input_ids"][:, -1:]
        return lambda: self.model(input_ids=token, past_key_values=cache, use_cache=True)

    def _side(self, implementation: str, prepare: Callable[[], Callable[[], Any]]) -> Side:
        self.model.set_attn_implementation(implementation)
        forward = prepare()

        def run() -> Outputs:
            return [forward()[0].float().numpy()]

        return Side(run, lambda: self.model.set_attn_implementation(implementation))

    def _work(self, label: str, prepare: Callable[[], Callable[[], Any]]) -> Work:
        stock, ours = self._side(self.stock, prepare), self._side("lowtri", prepare)
        tolerance = 1e-3 if self.model.dtype == torch.float32 else 0.1
        return Work(label, stock, ours, lambda: _share_in_lowtri(ours), tolerance)
