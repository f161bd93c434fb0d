"""The bytes that one run adds to the peak of a process, for a model with MiniLM's inputs."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnxruntime
from onnx_exports import minilm_feeds

import lowtri.onnxruntime


def _status_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) << 10


def _run(model: Path, tokens: int, side: str, threads: int) -> int:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    module = {"stock": onnxruntime, "lowtri": lowtri.onnxruntime}[side]
    session = module.InferenceSession(model, options, ["CPUExecutionProvider"])
    feeds = minilm_feeds([tokens])
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of loading
    before = _status_bytes("VmRSS")
    session.run(None, feeds)
    return _status_bytes("VmHWM") - before


def run_bytes(model: Path, tokens: int, side: str, threads: int) -> int:
    """In a process of its own, since the runtime's arena never shrinks."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_run, model, tokens, side, threads).result()
