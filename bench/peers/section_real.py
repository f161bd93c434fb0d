"""Q, K and V from every layer of a real model on real text, where logits lie far apart."""

import itertools
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import comparisons
import data
import native
import numpy as np
import output
import timing
from answer import Answer
from data import Array
from settings import Settings

import lowtri

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ENGLISH = Path("/usr/share/common-licenses/GPL-3")
TOKENS = 1024
CHECKED_ROWS = 128


def capture() -> tuple[list[list[Array]], list[Array]]:
    """Each layer's Q, K and V, and PyTorch's output for them."""
    import torch
    import transformers

    layers, outputs = [], []

    def record(_module: Any, q: Any, k: Any, v: Any, *_: Any, **__: Any) -> tuple[Any, None]:
        attend = torch.nn.functional.scaled_dot_product_attention
        out = attend(q, k, v, is_causal=True, enable_gqa=True)
        layers.append([data.aligned_copy(tensor.numpy()) for tensor in (q, k, v)])
        outputs.append(out.numpy())
        return out.transpose(1, 2).contiguous(), None

    transformers.logging.disable_progress_bar()
    transformers.AttentionInterface.register("record", record)
    model = transformers.AutoModel.from_pretrained(
        MODEL, dtype=torch.float32, attn_implementation="record"
    )
    tokenize = transformers.AutoTokenizer.from_pretrained(MODEL)
    text = " ".join(ENGLISH.read_text().split())
    with torch.no_grad():
        model(tokenize(text, truncation=True, max_length=TOKENS, return_tensors="pt").input_ids)
    return layers, outputs


def _print_ratios(ours: str, theirs: str, errors: list[tuple[float, float]]) -> None:
    ratios = np.divide(*np.transpose(errors))
    output.heading(
        f"{MODEL}, {len(errors)} layers, {TOKENS} tokens: error against float64",
        *("Layer", ours, theirs, "Ratio"),
    )
    order = np.argsort(ratios)  # NaN sorts last
    for label, layer in (("median", order[len(order) // 2]), ("worst", order[-1])):
        ratio = f"{ratios[layer]:.2f}"
        output.row(f"{layer} ({label})", *(f"{e:.1e}" for e in errors[layer]), ratio)


def _print_errors(layers: list[list[Array]], outputs: list[Array]) -> None:
    errors = []
    for (q, k, v), theirs in zip(layers, outputs, strict=True):
        answer = Answer(q, k, v, np.tri(TOKENS, dtype=bool), row_count=CHECKED_ROWS)
        errors.append((answer.error(lowtri.attention(q, k, v, causal=True)), answer.error(theirs)))
    _print_ratios("lowtri", "PyTorch", errors)


def _print_half_errors(layers: list[list[Array]]) -> None:
    errors = []
    for q, k, v in layers:
        answer = Answer(q, k, v, np.tri(TOKENS, dtype=bool), row_count=CHECKED_ROWS)
        half = lowtri.attention(q, k, v, causal=True, precision="half")
        q16, k16, v16 = (array.astype(np.float16) for array in (q, k, v))
        rounded = lowtri.attention(q16.astype(np.float32), k16, v16, causal=True)
        errors.append((answer.error(half), answer.error(rounded)))
    _print_ratios("half", "f32 on inputs rounded to f16", errors)


def run(settings: Settings) -> None:
    layers, outputs = capture()
    _print_errors(layers, outputs)
    _print_half_errors(layers)

    rng = np.random.default_rng(0)
    random = [
        [data.aligned_copy(rng.standard_normal(array.shape, np.float32)) for array in layer]
        for layer in layers
    ]
    out = data.aligned_copy(outputs[0])

    def attend(precision: Any, model: Sequence[list[Array]]) -> None:
        for q, k, v in model:
            lowtri.attention(q, k, v, causal=True, precision=precision, out=out)

    sides = {
        "random": ("default", random),
        "real": ("default", layers),
        "real, half": ("half", layers),
        "real, fast": ("fast", layers),
    }
    samplers = {
        name: partial(timing.sample, partial(attend, precision), itertools.repeat(model))
        for name, (precision, model) in sides.items()
    }
    samples = timing.interleave(samplers, 10 * settings.effort, native.MIN_ROUNDS)
    comparisons.heading("The same layers: speed")
    for variant, baseline in (("real", "random"), ("real, half", "real"), ("real, fast", "real")):
        speed = native.paired_ratio(samples[baseline], samples[variant])
        output.row("all layers", variant, baseline, *output.ratio_cells(speed))
