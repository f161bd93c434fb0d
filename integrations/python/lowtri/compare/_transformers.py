"""A model of transformers, on its own attention and with attn_implementation="lowtri"."""

import argparse
import copy
import inspect
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import transformers

import lowtri.torch
from lowtri.compare._contest import STEPS, Outputs, Refusal, Side, Timed, Work, usual_tolerance
from lowtri.compare._generation import Tokens, clocked

_SAMPLES_A_TOKEN = 320  # 20 ms of sound


def _attention_share(side: Side) -> float:
    attend, calls = transformers.AttentionInterface()["lowtri"], []

    def timed(*arguments: Any, **keywords: Any) -> Any:
        start = time.perf_counter()
        result = attend(*arguments, **keywords)
        calls.append((start, time.perf_counter() - start))
        return result

    lowtri.torch.stats(reset=True)
    transformers.AttentionInterface.register("lowtri", timed)
    try:
        run = side.once()
    finally:
        transformers.AttentionInterface.register("lowtri", attend)
    if not (counts := lowtri.torch.stats())["served"]:
        raise Refusal(f"lowtri served none of its attention: {counts}")
    attention = sum(seconds for start, seconds in calls if run.start <= start <= run.end)
    return attention / (run.end - run.start)


class Models:
    """Two copies on one set of weights. Switching one model would cool the CPU's caches."""

    def __init__(self, name: str, dtype: str | None) -> None:
        transformers.logging.disable_progress_bar()
        config = transformers.AutoConfig.from_pretrained(name)
        published = (getattr(transformers, each, None) for each in config.architectures or ())
        model_class = next(filter(None, published), transformers.AutoModel)
        model = model_class.from_pretrained(name, dtype=dtype or "auto").eval()
        weights = {id(each): each for each in (*model.parameters(), *model.buffers())}
        self.stock, self.ours = (copy.deepcopy(model, dict(weights)) for _ in range(2))
        self.ours.set_attn_implementation("lowtri")
        transformers.logging.set_verbosity_error()  # or generate() would warn in every turn

    def work(self, label: str, prepare: Callable[[Any], Callable[[], Outputs | Timed]]) -> Work:
        """`prepare` takes either model, and returns what is to be timed on it."""
        stock, ours = (Side(prepare(model), torch.no_grad) for model in (self.stock, self.ours))
        tolerance = usual_tolerance(self.stock.dtype != torch.float32)
        return Work(label, stock, ours, tolerance, partial(_attention_share, ours))

    def inputs(self, batch: int, length: int) -> tuple[str, dict[str, Any]]:
        """Random ones, and a few words for them. Images and Whisper's sound have one size."""
        name, config = self.stock.main_input_name, self.stock.config
        draws = torch.Generator().manual_seed(0)
        if name == "input_ids":
            tokens = torch.randint(
                config.get_text_config().vocab_size, (batch, length), generator=draws
            )
            return str(length), {name: tokens, "attention_mask": torch.ones_like(tokens)}

        def noise(*shape: int) -> torch.Tensor:
            return torch.randn(batch, *shape, generator=draws).to(self.stock.dtype)

        config = getattr(config, "encoder", config)
        if name == "pixel_values" and (size := getattr(config, "image_size", None)):
            height, width = (size, size) if isinstance(size, int) else size
            return f"{height} x {width}", {name: noise(config.num_channels, height, width)}
        if name == "input_features" and hasattr(config, "max_source_positions"):
            bins = getattr(config, "num_mel_bins", None)
            frames = 2 * config.max_source_positions if bins else 4 * length
            shape = (bins, frames) if bins else (frames, config.input_feat_per_channel)
            return f"{frames} frames", {name: noise(*shape)}
        if name == "input_values":
            return f"{length / 50:g} s", {name: noise(length * _SAMPLES_A_TOKEN)}
        raise Refusal(f"its {name} cannot be made up: export it to ONNX, and give that")


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        if options.threads:
            torch.set_num_threads(options.threads)
        self.batch, self.models = options.batch, Models(options.model, options.dtype)
        model = self.models.stock
        positions = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
        grows = model.can_generate() and not model.config.is_encoder_decoder
        # Some encoders keep two positions for padding.
        most = max(positions - STEPS - 1 if grows else positions // 8 * 8, 0)
        self.most_tokens = most if model.main_input_name == "input_ids" else 0
        self.setting = (
            f"{type(model).__name__} in {model.dtype}, against "
            f"{model.config._attn_implementation}, on {torch.get_num_threads()} threads"
        )

    def works(self, length: int) -> Iterator[Work]:
        stock, work = self.models.stock, self.models.work
        size, inputs = self.models.inputs(self.batch, length)
        if not stock.can_generate():
            if "decoder_input_ids" in inspect.signature(stock.forward).parameters:
                inputs["decoder_input_ids"] = torch.zeros(self.batch, 1, dtype=torch.long)
            yield work(f"prompt of {size}", lambda model: lambda: model(**inputs)[:1])
            return
        if stock.config.is_encoder_decoder:
            for model in (stock, self.models.ours):
                if model.generation_config.decoder_start_token_id is None:
                    model.generation_config.decoder_start_token_id = 0

        def first_token(model: Any) -> Callable[[], Outputs]:
            return lambda: clocked(partial(model.generate, **inputs), 1).logits

        yield work(f"prompt of {size}", first_token)
        yield work(f"token after {size}", lambda x: Tokens(x, partial(x.generate, **inputs)))
