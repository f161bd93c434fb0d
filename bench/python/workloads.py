"""The work that `./run python-bench models` times, in float32 unless it says otherwise."""

import functools
import math
from collections.abc import Callable, Iterator
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers
from activated import activated
from torch.nn.functional import cross_entropy, scaled_dot_product_attention

import lowtri.torch
from lowtri.compare._contest import Outputs, Refusal, Side, Work
from lowtri.compare._generation import Generate, Tokens, caches_of, clocked
from lowtri.compare._table import Table
from lowtri.compare._transformers import Models

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
VIT = "google/vit-base-patch16-224"
WHISPER = "openai/whisper-tiny"
TOLERANCE = 1e-4
SMOLLM_TOLERANCE = {"float32": TOLERANCE, "bfloat16": 0.2}
SAMPLES, SAMPLED_TOKENS, TRANSCRIBED_TOKENS = 4, 32, 16

_models = functools.cache(Models)


def _activated(label: str, run: Callable[[], torch.Tensor]) -> Work:
    def note() -> str:
        with activated():
            lowtri.torch.stats(reset=True)
            run()
            return "{served} served, handed back: {handed_back}".format(**lowtri.torch.stats())

    stock, ours = Side(lambda: [run()]), Side(lambda: [run()], activated)
    return Work(f"{label}, activate()", stock, ours, TOLERANCE, note=note)


def prose(name: str, count: int) -> torch.Tensor:
    """Tokens of English that every Python has: its language reference."""
    text = " ".join(topics[topic] for topic in ("execmodel", "objects", "types", "specialnames"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    return torch.tensor(tokenizer(" ".join(text.split()), verbose=False).input_ids[:count])


def decode(heads: int, kv_heads: int, keys: int) -> Iterator[Work]:
    q, (k, v) = torch.randn(1, heads, 1, 64), torch.randn(2, 1, kv_heads, keys, 64)
    label = f"Decode, {heads}/{kv_heads} heads, {keys} key{'s' * (keys > 1)}"
    stock = Side(lambda: [scaled_dot_product_attention(q, k, v, enable_gqa=True)])
    drop_in = Side(lambda: [lowtri.torch.scaled_dot_product_attention(q, k, v, enable_gqa=True)])
    yield Work(f"{label}, drop-in", stock, drop_in, TOLERANCE)
    direct = Side(lambda: [lowtri.torch.attention(q, k, v)])
    yield Work(f"{label}, lowtri.torch.attention", stock, direct, TOLERANCE)
    yield _activated(label, lambda: scaled_dot_product_attention(q, k, v, enable_gqa=True))


def minilm(lengths: list[int]) -> Iterator[Work]:
    real = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    tokens, mask = prose(MINILM, real.numel()).view(real.shape) * real, real.long()

    def embeddings(model: Any) -> Outputs:
        states = model(tokens, mask).last_hidden_state
        return [(states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)]

    sizes = f"{len(lengths)} texts of {min(lengths)} to " if len(lengths) > 1 else "one query of "
    label = f"all-MiniLM-L6-v2, {sizes}{max(lengths)} tokens"
    yield _models(MINILM, "float32").work(label, lambda model: lambda: embeddings(model))


def _generate(way: str, model: Any, tokens: torch.Tensor) -> Generate:
    if way == "generate":
        mask = torch.ones_like(tokens)
        return functools.partial(model.generate, tokens[None], attention_mask=mask[None])
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM)
    text = tokenizer.decode(tokens)
    if tokenizer(text).input_ids != tokens.tolist():
        raise Refusal("the prompt's text does not give its tokens back")
    return functools.partial(
        transformers.pipeline("text-generation", model, tokenizer=tokenizer), text
    )


@functools.cache
def _layers_after(count: int) -> Any:
    with caches_of(model := _models(SMOLLM, "float32").ours) as caches:
        model(prose(SMOLLM, count)[None], logits_to_keep=1)
    (cache,) = caches.values()
    return cache.layers


def _steps(keys: int, way: str, model: Any) -> Tokens:
    """On the cache that `way` makes for a short prompt. The rest of the prompt is read once for all
    rows, in float32, since it would take minutes in bfloat16 on some CPUs."""
    tokens = prose(SMOLLM, keys)
    steps = Tokens(model, _generate(way, model, tokens))
    with caches_of(model) as steps.kept:
        clocked(_generate(way, model, tokens[:16]), 1)
    (cache,) = steps.kept.values()
    held = cache.get_seq_length()
    for index, layer in enumerate(_layers_after(keys)):
        cache.update(*(x[:, :, held:-1].to(model.dtype) for x in (layer.keys, layer.values)), index)
    return steps


def token(keys: int, dtype: str, *ways: str) -> Iterator[Work]:
    for way in ways:
        label = f"SmolLM2 in {dtype}, a token after {keys}, {way}"
        work = _models(SMOLLM, dtype).work(label, functools.partial(_steps, keys, way))
        work.tolerance = SMOLLM_TOLERANCE[dtype]
        yield work


def prompt(count: int, precision: Any = None) -> Iterator[Work]:
    def first_token(model: Any) -> Callable[[], Outputs]:
        generate = _generate("generate", model, prose(SMOLLM, count))
        return lambda: clocked(generate, 1).logits

    with lowtri.Context(precision=precision):  # which lasts while the caller times the work
        label = f"SmolLM2, a prompt of {count}, {lowtri.info()['precision']} precision"
        yield _models(SMOLLM, "float32").work(label, first_token)


def _mebibytes(cache: Any) -> float:
    if isinstance(cache, lowtri.torch.Cache):
        return float(cache.nbytes / 2**20)
    return float(sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers) / 2**20)


def samples(count: int) -> Iterator[Work]:
    models, tokens, sizes = _models(SMOLLM, "float32"), prose(SMOLLM, count), {}

    def sample(model: Any, sequences: int = SAMPLES) -> Outputs:
        torch.manual_seed(0)
        lengths = {"min_new_tokens": SAMPLED_TOKENS, "max_new_tokens": SAMPLED_TOKENS}
        generate = _generate("generate", model, tokens)
        with caches_of(model) as caches:
            drawn = generate(do_sample=True, num_return_sequences=sequences, **lengths)
        (sizes[model, sequences],) = map(_mebibytes, caches.values())
        return [drawn[:, count:]]

    def note() -> str:
        sample(models.ours, 1)
        ours, one = sizes[models.ours, SAMPLES], sizes[models.ours, 1]
        stock = sizes[models.stock, SAMPLES]
        return (
            f"a cache of {ours:.0f} MiB, {ours / one:.2f} times one sample's; sdpa's is {stock:.0f}"
        )

    label = f"SmolLM2, {SAMPLES} samples of {SAMPLED_TOKENS} tokens after {count}"
    work = models.work(label, lambda model: lambda: sample(model))
    work.note, work.tolerance = note, 0
    yield work


def whisper() -> Iterator[Work]:
    models = _models(WHISPER, "float32")
    _, sound = models.inputs(1, 0)

    def transcribe(model: Any) -> Callable[[], Outputs]:
        generate = functools.partial(model.generate, **sound, language="en")
        return lambda: clocked(generate, TRANSCRIBED_TOKENS).logits

    yield models.work(f"Whisper tiny, 30 s to {TRANSCRIBED_TOKENS} tokens", transcribe)


def vit() -> Iterator[Work]:
    models, image = _models(VIT, "float32"), torch.randn(1, 3, 224, 224)
    yield models.work("ViT-B/16, one image", lambda model: lambda: [model(image).logits])
    yield _activated("ViT-B/16, one image", lambda: models.stock(image).logits)


def unet() -> Iterator[Work]:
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
    label = "Small diffusers UNet, 64 x 64 latents"
    yield _activated(label, lambda: model(latents, 500, text).sample)


def encoder() -> Iterator[Work]:
    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
    model, x = torch.nn.TransformerEncoder(layer, 6).eval(), torch.randn(4, 512, 512)
    padding = torch.arange(512) >= torch.tensor([[512], [300], [100], [12]])
    label = "nn.TransformerEncoder"
    yield _activated(f"{label}, 2 x 512 tokens", lambda: model(x[:2]))
    yield _activated(f"{label}, 12 to 512 tokens", lambda: model(x, src_key_padding_mask=padding))


def cache_quality(count: int = 4096, piece: int = 512) -> None:
    """Prints a table of its own: SmolLM2's perplexity through each cache, and the cache's size."""
    models, tokens = _models(SMOLLM, "float32"), prose(SMOLLM, count + 1)

    def perplexity(model: Any, cache: Any) -> float:
        loss = 0.0
        for given, wanted in zip(tokens[:-1].split(piece), tokens[1:].split(piece), strict=True):
            logits = model(given[None], past_key_values=cache).logits[0]
            loss += float(cross_entropy(logits, wanted, reduction="sum"))
        return math.exp(loss / count)

    table = Table(f"SmolLM2-135M on {count} tokens", "Cache", "Perplexity", "Change", "Memory")
    stock = transformers.DynamicCache(config=models.stock.config)
    baseline = perplexity(models.stock, stock)
    table.row("sdpa, DynamicCache", f"{baseline:.4f}", "", f"{_mebibytes(stock):.1f} MiB")
    for dtype in ("f32", "q8_0"):
        cache = lowtri.torch.Cache(models.ours.config, dtype=dtype)
        value = perplexity(models.ours, cache)
        change, memory = f"{value / baseline - 1:+.3%}", f"{_mebibytes(cache):.1f} MiB"
        table.row(f"lowtri, {dtype}", f"{value:.4f}", change, memory)
