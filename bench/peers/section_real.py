"""Q, K and V from every layer of a real model on real text, where logits lie far apart."""

import itertools
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import comparisons
import data
import numpy as np
from answer import Answer
from data import Array
from settings import Settings

import lowtri
from lowtri.compare._table import Table
from lowtri.compare._timing import interleave, paired_ratio, seconds_per_call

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


def _print_errors(ours: str, theirs: str, errors: list[list[float]]) -> None:
    ratios = np.divide(*np.transpose(errors))
    table = Table(
        f"{MODEL}, {len(errors)} layers, {TOKENS} tokens: error against float64",
        *("Layer", ours, theirs, "Ratio"),
    )
    order = np.argsort(ratios)  # NaN sorts last
    for label, layer in (("median", order[len(order) // 2]), ("worst", order[-1])):
        ratio = f"{ratios[layer]:.2f}"
        table.row(f"{layer} ({label})", *(f"{e:.1e}" for e in errors[layer]), ratio)


def _errors(q: Array, k: Array, v: Array, theirs: Array) -> list[float]:
    """Of lowtri, of PyTorch, of half precision, and of lowtri on inputs rounded to f16."""
    answer = Answer(q, k, v, np.tri(TOKENS, dtype=bool), row_count=CHECKED_ROWS)
    attend = partial(lowtri.attention, causal=True)
    q16, k16, v16 = (array.astype(np.float16) for array in (q, k, v))
    half, rounded = attend(q, k, v, precision="half"), attend(q16.astype(np.float32), k16, v16)
    return [answer.error(out) for out in (attend(q, k, v), theirs, half, rounded)]


def run(settings: Settings) -> None:
    layers, outputs = capture()
    errors = [_errors(q, k, v, out) for (q, k, v), out in zip(layers, outputs, strict=True)]
    _print_errors("lowtri", "PyTorch", [layer[:2] for layer in errors])
    _print_errors("half", "f32 on inputs rounded to f16", [layer[2:] for layer in errors])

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
        name: partial(seconds_per_call, partial(attend, precision), itertools.repeat(model))
        for name, (precision, model) in sides.items()
    }
    samples = interleave(samplers, 10 * settings.effort)
    table = comparisons.speed_table("The same layers: speed")
    for variant, baseline in (("real", "random"), ("real, half", "real"), ("real, fast", "real")):
        table.row(
            "all layers", variant, baseline, paired_ratio(samples[baseline], samples[variant])
        )
