"""Times whole ONNX models with and without lowtri, at the highest level of optimisation."""

import argparse
import math
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import onnxruntime
import rows
from genai_exports import smollm2
from onnx_exports import Feeds, exported, long_minilm, minilm, minilm_feeds
from onnx_memory import run_bytes
from rows import Row

import lowtri
from lowtri.compare._contest import Work, difference
from lowtri.compare._onnx import Sessions
from lowtri.compare._table import Table

PADDED = [512, 400, 290, 180, 70, 16]
ROW_SECONDS = 10
MEMORY = "memory"
MEMORY_TOKENS = 1024, 2048, 4096, 8192


def _work(label: str, path: Path, feeds: Feeds, threads: int) -> Work:
    sessions = Sessions(path, threads)
    work = sessions.work(label, feeds)
    work.note, work.tolerance = lambda: sessions.taken, 1e-4
    return work


def published(label: str, lengths: list[int], threads: int) -> Iterator[Work]:
    yield _work(label, minilm(), minilm_feeds(lengths), threads)


def in_int8(label: str, lengths: list[int], threads: int) -> Iterator[Work]:
    """Rounding activations to bytes magnifies the last bit, so the float32 model is the judge."""
    feeds = minilm_feeds(lengths)
    work = _work(label, minilm("model_quantized.onnx"), feeds, threads)
    exact = Sessions(minilm(), threads).stock.run(None, feeds)
    stock, ours = (difference(exact, side.once().outputs) for side in (work.stock, work.ours))
    work.tolerance = math.inf if ours <= 1.05 * stock else 0
    yield work


def export(name: str, label: str, lengths: list[int], threads: int) -> Iterator[Work]:
    yield _work(label, *exported(name, lengths), threads)


def in_genai(tokens: int, threads: int) -> Iterator[Work]:
    from lowtri.compare._genai import Comparison

    for work in Comparison(argparse.Namespace(model=smollm2(), threads=threads)).works(tokens):
        work.label = f"SmolLM2 in int4 under genai {version('onnxruntime-genai')}, {work.label}"
        yield work


WORKS = {
    "minilm-batch": partial(published, "MiniLM, 6 texts of 16 to 512 tokens", PADDED),
    "minilm-query": partial(published, "MiniLM, 12 tokens", [12]),
    "int8-batch": partial(in_int8, "MiniLM in int8, the 6 texts", PADDED),
    "int8-query": partial(in_int8, "MiniLM in int8, 12 tokens", [12]),
    "bert": partial(export, "bert", "BERT base, 384 and 96 tokens", [384, 96]),
    "gpt2": partial(export, "gpt2", "GPT-2, 512 tokens", [512]),
    "t5": partial(export, "t5", "T5 small, 512 tokens to 129", [512]),
    "vit": partial(export, "vit", "ViT base, one image", [1]),
    "whisper": partial(export, "whisper", "Whisper tiny, 30 s to 33 tokens", [128]),
    "genai": partial(in_genai, 2048),
}


def main() -> None:
    options = rows.parse("onnx", __doc__, [*WORKS, MEMORY], lowtri.info()["threads"])
    names = (name for name in options.rows if name in WORKS)
    timed = {name: Row(partial(WORKS[name], options.threads), ROW_SECONDS) for name in names}
    setting = f"Against ONNX Runtime {onnxruntime.__version__}, on {options.threads} threads"
    rows.measure(setting, timed, options.effort, options.rounds)
    if MEMORY in options.rows:
        table = Table("What a run of MiniLM adds to peak memory", "Tokens", "Stock", "lowtri")
        model = long_minilm(max(MEMORY_TOKENS))
        for tokens in MEMORY_TOKENS:
            sizes = (
                run_bytes(model, tokens, side, options.threads) for side in ("stock", "lowtri")
            )
            table.row(tokens, *(f"{size >> 20} MiB" for size in sizes))


if __name__ == "__main__":
    main()
