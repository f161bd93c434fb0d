"""No model type of transformers is wrong under lowtri. sweep.py does the work."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

SAMPLE = {
    "served": [
        *("gemma4_text", "deepseek_v4", "qwen2", "gpt2", "falcon", "modernbert", "nllb-moe"),
        *("vit", "siglip", "wav2vec2", "whisper", "llava", "qwen2_vl", "git"),
        "kosmos_2_5_vision_model",
    ],
    "refused": ["deberta", "xlnet", "swinv2"],
}
# glibc then keeps freed memory, whose page faults otherwise take most of the time.
ALLOCATOR = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000"


def sweep(*model_types):
    command = [sys.executable, Path(__file__).with_name("sweep.py"), *model_types]
    settings = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "GLIBC_TUNABLES": ALLOCATOR}
    lines = subprocess.check_output(command, env=os.environ | settings, text=True).splitlines()
    results = [json.loads(line) for line in lines]
    # A model that is not reached has run without lowtri, and without a word.
    assert not [each for each in results if each["verdict"] in ("wrong", "not reached")]
    return {each["type"]: each["verdict"] for each in results}


def test_a_sample_of_model_types():
    expected = {name: verdict for verdict, names in SAMPLE.items() for name in names}
    assert sweep(*expected) == expected


@pytest.mark.heavy
def test_every_model_type():
    """With -s, this prints the counts."""
    counts = Counter(sweep().values())
    print(dict(counts))
    assert counts["served"] > 2 * counts["refused"]
    assert counts["not built"] < counts.total() / 5
