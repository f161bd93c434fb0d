"""Models that onnxruntime-genai's own builder exports."""

import subprocess
import sys
import tempfile
from pathlib import Path

from onnx_exports import CACHE

# PyTorch goes first: conda-forge's needs a newer C++ library than the one that genai would load.
BUILDER = """
import runpy, torch
runpy.run_module("onnxruntime_genai.models.builder", run_name="__main__", alter_sys=True)
"""


def build(checkpoint: Path, folder: Path, precision: str) -> Path:
    builder = [sys.executable, "-c", BUILDER, "-e", "cpu"]
    with tempfile.TemporaryDirectory() as cache:
        paths = ["-i", str(checkpoint), "-o", str(folder), "-c", cache]
        command = [*builder, *paths, "-p", precision, "--extra_options", "hf_token=false"]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"genai's builder failed:\n{done.stderr}")
    return folder


def smollm2() -> Path:
    """In int4, as genai's users usually run a model."""
    from huggingface_hub import snapshot_download

    folder = CACHE / "smollm2-genai"
    if not (folder / "tokenizer.json").exists():  # the builder writes it last
        files = ["*.json", "*.safetensors", "*.txt"]
        name = "HuggingFaceTB/SmolLM2-135M-Instruct"
        checkpoint = snapshot_download(name, allow_patterns=files, ignore_patterns="*/*")
        build(Path(checkpoint), folder, "int4")
    return folder
