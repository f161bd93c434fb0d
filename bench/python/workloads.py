"""The work that `./run python-bench models` times. Everything is float32."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from pydoc_data.topics import topics
from typing import Any

import output
import torch
import transformers
from torch.nn.functional import cross_entropy, scaled_dot_product_attention
from turns import Row, Side

import lowtri.torch
from lowtri.torch._activation import unregister

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
VIT = "google/vit-base-patch16-224"
NEW_TOKENS = 16


@contextmanager
def implementation(model: Any, name: str) -> Iterator[None]:
    model.set_attn_implementation(name)
    yield


def by_implementation(label: str, model: Any, run: Any, tolerance: float = 1e-4) -> Row:
    sides = (Side(run, functools.partial(implementation, model, x)) for x in ("sdpa", "lowtri"))
    return Row(label, next(sides), next(sides), tolerance)


@contextmanager
def _activation() -> Iterator[None]:
    """Leaves no kernel behind, or else the stock side would pay for passing through it."""
    with lowtri.torch.activate():
        yield
    unregister()


def _activated(label: str, run: Any) -> Row:
    return Row(f"{label}, activate()", Side(run), Side(run, _activation))


@functools.cache
def _pretrained(name: str, kind: str = "AutoModel") -> Any:
    return getattr(transformers, kind).from_pretrained(name, dtype=torch.float32)


def prose(name: str, count: int) -> torch.Tensor:
    """Tokens of English that every Python has: its language reference."""
    text = " ".join(topics[topic] for topic in ("execmodel", "objects", "types", "specialnames"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return torch.tensor(tokenizer(" ".join(text.split()), verbose=False).input_ids[:count])


def decode(heads: int, kv_heads: int, keys: int) -> Iterator[Row]:
    q, (k, v) = torch.randn(1, heads, 1, 64), torch.randn(2, 1, kv_heads, keys, 64)
    stock, drop_in = (
        functools.partial(attend, q, k, v, enable_gqa=True)
        for attend in (scaled_dot_product_attention, lowtri.torch.scaled_dot_product_attention)
    )
    label = f"Decode, {heads}/{kv_heads} heads, {keys} key{'s' * (keys > 1)}"
    yield Row(f"{label}, drop-in", Side(stock), Side(drop_in))
    direct = functools.partial(lowtri.torch.attention, q, k, v)
    yield Row(f"{label}, lowtri.torch.attention", Side(stock), Side(direct))
    yield _activated(label, stock)


def minilm(lengths: list[int]) -> Iterator[Row]:
    model, longest = _pretrained(MINILM), max(lengths)
    real = torch.arange(longest) < torch.tensor(lengths)[:, None]
    tokens = prose(MINILM, real.numel()).view(real.shape) * real
    mask = real.long()

    def embeddings() -> torch.Tensor:
        states = model(tokens, mask).last_hidden_state
        return (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    sizes = f"{len(lengths)} texts of {min(lengths)} to " if len(lengths) > 1 else "one query of "
    yield by_implementation(f"all-MiniLM-L6-v2, {sizes}{longest} tokens", model, embeddings)


def _generation(model: Any, name: str, cache: Any, prompt: torch.Tensor) -> Side:
    """Each turn generates from the same prompt, of which the cache holds all but the last token."""
    with implementation(model, name):
        model(prompt[:, :-1], past_key_values=cache, logits_to_keep=1)

    def generate() -> torch.Tensor:
        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        tokens = model.generate(
            prompt, attention_mask=mask, past_key_values=cache, do_sample=False, **lengths
        )
        cache.crop(-NEW_TOKENS)
        return tokens[0, prompt.shape[1] :]

    mask = torch.ones_like(prompt)
    return Side(generate, functools.partial(implementation, model, name))


def smollm(keys: int) -> Iterator[Row]:
    model, prompt = _pretrained(SMOLLM, "AutoModelForCausalLM"), prose(SMOLLM, keys)[None]
    theirs = _generation(model, "sdpa", transformers.DynamicCache(config=model.config), prompt)
    ours = _generation(model, "lowtri", lowtri.torch.Cache(model.config), prompt)
    yield Row(f"SmolLM2-135M, a token after {keys} keys, Cache", theirs, ours, steps=NEW_TOKENS)


def unet() -> Iterator[Row]:
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(
        block_out_channels=(128, 256, 256),
        down_block_types=("CrossAttnDownBlock2D", "CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        attention_head_dim=(2, 4, 4),  # diffusers reads this as the number of heads
        cross_attention_dim=768,
    ).eval()
    latents, text = torch.randn(1, 4, 64, 64), torch.randn(1, 77, 768)
    label = "Small random diffusers UNet, 64 x 64 latents"
    yield _activated(label, lambda: model(latents, 500, text).sample)


def vit() -> Iterator[Row]:
    model, image = _pretrained(VIT, "AutoModelForImageClassification"), torch.randn(1, 3, 224, 224)
    yield _activated("ViT-B/16, one image", lambda: model(image).logits)


def encoder() -> Iterator[Row]:
    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
    model, x = torch.nn.TransformerEncoder(layer, 6).eval(), torch.randn(4, 512, 512)
    padding = torch.arange(512) >= torch.tensor([[512], [300], [100], [12]])
    label = "nn.TransformerEncoder, 6 layers of 512"
    yield _activated(f"{label}, 2 x 512 tokens", lambda: model(x[:2]))
    yield _activated(f"{label}, 12 to 512 tokens", lambda: model(x, src_key_padding_mask=padding))


def cache_quality(count: int = 4096, piece: int = 512) -> None:
    """Prints a table of its own: SmolLM2's perplexity through each cache, and the cache's size."""
    model, tokens = _pretrained(SMOLLM, "AutoModelForCausalLM"), prose(SMOLLM, count + 1)

    def perplexity(name: str, cache: Any) -> float:
        loss = 0.0
        with implementation(model, name):
            for given, wanted in zip(
                tokens[:-1].split(piece), tokens[1:].split(piece), strict=True
            ):
                logits = model(given[None], past_key_values=cache).logits[0]
                loss += float(cross_entropy(logits, wanted, reduction="sum"))
        return float(torch.tensor(loss / count).exp())

    output.heading(f"SmolLM2-135M on {count} tokens", "Cache", "Perplexity", "Change", "Memory")
    stock = transformers.DynamicCache(config=model.config)
    baseline = perplexity("sdpa", stock)
    size = sum(layer.keys.nbytes + layer.values.nbytes for layer in stock.layers)
    output.row("sdpa, DynamicCache", f"{baseline:.4f}", "", f"{size / 2**20:.1f} MiB")
    for dtype in ("f32", "q8_0"):
        cache = lowtri.torch.Cache(model.config, dtype=dtype)
        value = perplexity("lowtri", cache)
        change, memory = f"{value / baseline - 1:+.3%}", f"{cache.nbytes / 2**20:.1f} MiB"
        output.row(f"lowtri, {dtype}", f"{value:.4f}", change, memory)
