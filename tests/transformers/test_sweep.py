"""No model type of transformers fares worse under lowtri than verdicts.json says.

sweep.py does the work, and writes that file.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from sweep import RECORD, overall

SAMPLE = [
    *("gemma4_text", "deepseek_v4", "qwen2", "gpt2", "falcon", "modernbert", "nllb-moe"),
    *("vit", "siglip", "wav2vec2", "whisper", "llava", "qwen2_vl", "git"),
    *("kosmos_2_5_vision_model", "deberta", "xlnet", "swinv2"),
]
# A type may move up this list, and never down. One that is not reached has run without lowtri,
# and without a word.
BEST_FIRST = ["served", "served in part", "as sdpa", "unstable", "refused", "not built", "no model"]
NEVER = ["wrong", "not reached"]
# glibc then keeps freed memory, whose page faults otherwise take most of the time.
ALLOCATOR = "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=4000000000"
RECORDED = json.loads(RECORD.read_text())


def sweep(*model_types):
    command = [sys.executable, Path(__file__).with_name("sweep.py"), *model_types]
    settings = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1", "GLIBC_TUNABLES": ALLOCATOR}
    lines = subprocess.check_output(command, env=os.environ | settings, text=True).splitlines()
    return [json.loads(line) for line in lines]


def is_a_loss(result, version=transformers.__version__):
    verdict = result["verdict"]
    if verdict in NEVER:
        return True
    if verdict in ("not built", "no model") and version != RECORDED["transformers"]:
        return False  # eager itself did not run, which says nothing of lowtri
    recorded = RECORDED["verdicts"].get(result["type"], verdict)
    return BEST_FIRST.index(verdict) > BEST_FIRST.index(recorded)


def assert_no_loss(results):
    assert not [each for each in results if is_a_loss(each)]
    assert sum(each["verdict"] == "served" for each in results) > len(results) / 2


def test_a_sample_of_model_types():
    assert RECORDED["verdicts"].keys() >= set(SAMPLE)
    assert_no_loss(sweep(*(each for each in SAMPLE if each in transformers.CONFIG_MAPPING)))


@pytest.mark.heavy
def test_every_model_type():
    assert_no_loss(sweep())


@pytest.mark.parametrize(
    ("other_use", "verdict"),
    [("not reached", "served in part"), ("refused", "served in part"), ("unstable", "unstable")],
)
@pytest.mark.parametrize("case", ["default", "a switch"])
def test_one_use_that_is_not_served_loses_the_type(case, other_use, verdict):
    cases = {"default": {"text": ("served", "")}}
    cases.setdefault(case, {})["generate"] = other_use, ""
    assert overall(cases) == verdict
    assert is_a_loss({"type": "llama", "verdict": verdict})


def test_another_transformers_may_differ_in_its_types():
    assert not is_a_loss({"type": "of next year", "verdict": "refused"})
    assert is_a_loss({"type": "of next year", "verdict": "wrong"})
    assert not is_a_loss({"type": "llama", "verdict": "not built"}, "99.0")
    assert is_a_loss({"type": "llama", "verdict": "not built"}, RECORDED["transformers"])


def test_the_manual_has_the_recorded_counts():
    page = (Path(__file__).parents[2] / "docs/reference/transformers.md").read_text()
    verdicts = list(RECORDED["verdicts"].values())
    counts = {
        name: int(count) for name, count in re.findall(r"^\| `(.+?)` .* (\d+) \|$", page, re.M)
    }
    assert counts == {name: verdicts.count(name) for name in BEST_FIRST + NEVER}
    assert f"{len(verdicts)} types of transformers {RECORDED['transformers']}" in page
