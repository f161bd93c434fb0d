"""onnx_memory.py MODEL TOKENS stock|lowtri THREADS: prints the bytes that one run adds to the peak
of a process, for a model with MiniLM's inputs."""

import re
import subprocess
import sys
from pathlib import Path

import onnxruntime
from onnx_exports import minilm_feeds

import lowtri.onnxruntime


def run_bytes(model: Path, tokens: int, side: str, threads: int) -> int:
    """In a process of its own, since the runtime's arena never shrinks."""
    arguments = map(str, [model, tokens, side, threads])
    return int(subprocess.check_output([sys.executable, __file__, *arguments]))


def _status_bytes(field: str) -> int:
    (kibibytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) << 10


def main() -> None:
    model, tokens, side, threads = sys.argv[1:]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    module = {"stock": onnxruntime, "lowtri": lowtri.onnxruntime}[side]
    session = module.InferenceSession(model, options, ["CPUExecutionProvider"])
    feeds = minilm_feeds([int(tokens)])
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of loading
    before = _status_bytes("VmRSS")
    session.run(None, feeds)
    print(_status_bytes("VmHWM") - before)


if __name__ == "__main__":
    main()
