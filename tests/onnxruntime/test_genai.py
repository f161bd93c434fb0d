"""onnxruntime-genai, with the provider added as the manual says."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from genai_exports import build

pytestmark = pytest.mark.heavy
MANUAL = Path(__file__).resolve().parents[2] / "docs/onnxruntime.md"
LAYERS = 2

# Follows the manual's recipe, in a process of its own: genai registers a provider only once.
GENERATE = """
import sys, numpy as np
config.set_provider_option("lowtri", "report", "report.json")
batch = int(sys.argv[1])
for name, each in (("ours", config), ("stock", genai.Config("build/genai"))):
    model = genai.Model(each)
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(min_length=170, max_length=170, batch_size=batch)
    generator = genai.Generator(model, parameters)
    generator.append_tokens(np.random.default_rng(0).integers(3, 512, (batch, 150), np.int32))
    logits = []
    while not generator.is_done():
        logits.append(generator.get_logits().copy())
        generator.generate_next_token()
    np.savez(name, logits=logits, tokens=[generator.get_sequence(i) for i in range(batch)])
"""


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

    folder = tmp_path_factory.mktemp("genai")
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=512,
        hidden_size=128,
        intermediate_size=128,
        num_hidden_layers=LAYERS,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.1,
    )
    AutoModelForCausalLM.from_config(config).save_pretrained(folder / "checkpoint")
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.save_pretrained(folder / "checkpoint")
    return build(folder / "checkpoint", folder / "export", "fp32")


@pytest.mark.parametrize("batch", [1, 3])
def test_genai_generates_the_same_tokens(export, tmp_path, batch):
    (recipe,) = re.findall(r"python\n(import onnxruntime_genai.*?)```", MANUAL.read_text(), re.S)
    (tmp_path / "build").mkdir()
    (tmp_path / "build/genai").symlink_to(export)
    subprocess.run([sys.executable, "-c", recipe + GENERATE, str(batch)], cwd=tmp_path, check=True)

    verdicts = json.loads((tmp_path / "report.json").read_text())["nodes"]
    taken = [each["operator"] for each in verdicts if each["taken"]]
    assert taken == ["GroupQueryAttention"] * LAYERS
    ours, stock = (np.load(tmp_path / f"{name}.npz") for name in ("ours", "stock"))
    assert ours["tokens"].shape == (batch, 170)
    np.testing.assert_array_equal(ours["tokens"], stock["tokens"])
    np.testing.assert_allclose(ours["logits"], stock["logits"], rtol=0, atol=1e-4)
