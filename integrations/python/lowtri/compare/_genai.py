"""An export for onnxruntime-genai, in that library with and without lowtri's provider."""

import argparse
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_genai as genai
from numpy.typing import NDArray

import lowtri.onnxruntime
from lowtri.compare._contest import STEPS, Refusal, Side, Timed, Work, usual_tolerance
from lowtri.compare._onnx import NO_IDLE_SPINNING, share_in_profile

Run = Callable[[], Timed]


def _generator(model: Any, length: int) -> Any:
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(max_length=length + STEPS + 1)
    return genai.Generator(model, parameters)


def _timed(generator: Any, pieces: NDArray[Any]) -> Timed:
    start = time.perf_counter()
    for tokens in pieces:
        generator.append_tokens(tokens)
    end = time.perf_counter()
    return Timed([generator.get_logits()], start, end, len(pieces))


def _prompt(model: Any, tokens: NDArray[Any]) -> Run:
    return lambda: _timed(_generator(model, len(tokens)), tokens[None])


def _steps(model: Any, tokens: NDArray[Any]) -> Run:
    generator = _generator(model, len(tokens))
    generator.append_tokens(tokens)

    def run() -> Timed:
        generator.rewind_to(len(tokens))
        return _timed(generator, np.resize(tokens, (STEPS, 1)))

    return run


class Comparison:
    def __init__(self, options: argparse.Namespace) -> None:
        path = Path(options.model)
        self.folder, self.threads = path if path.is_dir() else path.parent, options.threads
        described = json.loads((self.folder / "genai_config.json").read_bytes())["model"]
        self.most_tokens = described["context_length"] - STEPS - 1
        self.vocabulary = described["vocab_size"]
        genai.register_execution_provider_library("lowtri", lowtri.onnxruntime.library_path())
        self.stock, self.ours = self._load(), self._load("lowtri")
        self.setting = (
            f"{described['type']}, against onnxruntime-genai {genai.__version__}, "
            f"on {self.threads or 'its default'} threads"
        )

    def _load(self, *providers: str, **session: Any) -> Any:
        session[NO_IDLE_SPINNING] = "1"
        if self.threads:
            session["intra_op_num_threads"] = self.threads
        config = genai.Config(str(self.folder))
        config.overlay(json.dumps({"model": {"decoder": {"session_options": session}}}))
        config.clear_providers()
        for name in providers:
            config.append_provider(name)
        return genai.Model(config)

    def _attention_share(self, prepare: Callable[[Any], Run]) -> float:
        with tempfile.TemporaryDirectory(prefix="lowtri-") as folder:
            run = prepare(self._load("lowtri", enable_profiling=str(Path(folder, "run"))))
            run()
            steps = run().steps
            del run  # the profile is written when its model goes
            share = share_in_profile(next(Path(folder).iterdir()), steps)
        if not share:
            raise Refusal("lowtri took none of its attention")
        return share

    def works(self, length: int) -> Iterator[Work]:
        tokens = np.random.default_rng(0).integers(self.vocabulary, size=length, dtype=np.int32)
        for label, kind in (("prompt of", _prompt), ("token after", _steps)):
            prepare = partial(kind, tokens=tokens)
            stock, ours = Side(prepare(self.stock)), Side(prepare(self.ours))
            # Its usual exports round their activations to int8.
            tolerance, share = usual_tolerance(True), partial(self._attention_share, prepare)
            yield Work(f"{label} {length}", stock, ours, tolerance, share)
