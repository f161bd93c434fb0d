"""ONNX files and their inputs: published ones, and transformers models exported by torch.onnx."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Feeds = dict[str, NDArray[Any]]

CACHE = Path(__file__).resolve().parents[2] / ".venv/onnx-models"
# The checkpoint, the attention that torch.onnx can export for it, and its attention layers.
CHECKPOINTS = {
    "bert": ("google-bert/bert-base-uncased", "sdpa", 12),
    "gpt2": ("openai-community/gpt2", "sdpa", 12),
    "t5": ("google-t5/t5-small", "eager", 18),
    "vit": ("google/vit-base-patch16-224", "sdpa", 12),
    "whisper": ("openai/whisper-tiny", "sdpa", 12),
}


def minilm(file: str = "model.onnx") -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"))


def texts(lengths: Sequence[int], vocabulary: int = 30000, prefix: str = "") -> Feeds:
    """Random tokens, padded on the right."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    tokens = np.random.default_rng(0).integers(1, vocabulary, mask.shape)
    return {f"{prefix}input_ids": tokens * mask, f"{prefix}attention_mask": mask}


def minilm_feeds(lengths: Sequence[int]) -> Feeds:
    feeds = texts(lengths)
    return feeds | {"token_type_ids": np.zeros_like(feeds["input_ids"])}


def feeds_for(config: Any, lengths: Sequence[int]) -> Feeds:
    """One sequence for each length. A decoder's are a quarter as long."""

    def noise(*shape: int) -> NDArray[Any]:
        return np.random.default_rng(0).standard_normal((len(lengths), *shape), np.float32)

    if config.model_type == "vit":
        return {"pixel_values": noise(3, config.image_size, config.image_size)}
    if config.model_type == "whisper":
        feeds = {"input_features": noise(config.num_mel_bins, 2 * config.max_source_positions)}
    else:
        feeds = texts(lengths, config.vocab_size)
    if config.is_encoder_decoder:
        feeds |= texts([length // 4 + 1 for length in lengths], config.vocab_size, "decoder_")
    return feeds


def export(model: Any, path: Path, dynamo: bool = True, **options: Any) -> None:
    """The last hidden state, for any batch size and length."""
    import torch

    feeds = feeds_for(model.config, [23, 9, 14])
    no_cache = {"use_cache": False} if hasattr(model.config, "use_cache") else {}

    class Positional(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, *inputs: Any) -> Any:
            return self.model(**dict(zip(feeds, inputs, strict=True)), **no_cache).last_hidden_state

    axes = {
        name: {0: "batch"}
        | ({1: "outputs" if "decoder" in name else "tokens"} if x.ndim == 2 else {})
        for name, x in feeds.items()
    }
    if dynamo:
        options |= {"dynamic_shapes": (tuple(axes.values()),), "external_data": False}
    else:
        options |= {"dynamic_axes": axes}
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            Positional().eval(),
            inputs,
            path,
            input_names=[*feeds],
            dynamo=dynamo,
            verbose=False,
            **options,
        )


def exported(name: str, lengths: Sequence[int]) -> tuple[Path, Feeds]:
    """Exports one of CHECKPOINTS the first time, which takes a minute or two."""
    import transformers

    checkpoint, attention, _ = CHECKPOINTS[name]
    path = CACHE / f"{name}.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        model = transformers.AutoModel.from_pretrained(checkpoint, attn_implementation=attention)
        partial = path.with_suffix(f".{os.getpid()}.onnx")
        export(model, partial)
        partial.replace(path)
    return path, feeds_for(transformers.AutoConfig.from_pretrained(checkpoint), lengths)


def long_minilm(tokens: int) -> Path:
    """The published graph, with its table of positions repeated to that length."""
    import onnx

    path = CACHE / f"minilm-{tokens}.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        model = onnx.load(minilm())
        constants = [each.t for node in model.graph.node for each in node.attribute]
        for tensor in [*model.graph.initializer, *constants]:
            if list(tensor.dims) in ([512, 384], [1, 512]):
                array = onnx.numpy_helper.to_array(tensor)
                longer = array.take(np.arange(tokens) % 512, array.shape.index(512))
                tensor.CopyFrom(onnx.numpy_helper.from_array(longer, tensor.name))
        onnx.save(model, path)
    return path
