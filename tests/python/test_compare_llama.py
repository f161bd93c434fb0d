"""python -m lowtri.compare, on a GGUF file and stand-ins for llama-bench."""

import re
import sys
from unittest import mock

import pytest

from lowtri.compare.__main__ import main

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")

# With lowtri, attention takes 20 ms for the prompt, and 40 ms for all the tokens after it.
BENCH = """#!/bin/sh
case "$*" in
*--broken*) echo "unknown flag" >&2; exit 1 ;;
*"-n 0"*) tokens=0 steps= ;;
*) tokens=16 steps=', {"queries": 1, "nanoseconds": 4e7}' ;;
esac
if HAS_LOWTRI && [ -n "$LOWTRI_RECORD" ]; then
    echo '{"calls": [{"queries": 24, "nanoseconds": 2e7}'"$steps]}" >"$LOWTRI_RECORD"
fi
echo '[{"avg_ns": TIME, "n_gen": '$tokens', "build_commit": "abc", "model_type": "llama",
    "type_k": "f16", "n_threads": 1}]'
"""


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.gguf").touch()
    for build, has_lowtri, time in (("stock", "false", "24e7"), ("ours", "true", "16e7")):
        program = tmp_path / build / "bin/llama-bench"
        program.parent.mkdir(parents=True)
        program.write_text(BENCH.replace("HAS_LOWTRI", has_lowtri).replace("TIME", time))
        program.chmod(0o755)

    def run(flags):
        with mock.patch("sys.argv", ["compare", "model.gguf", "--seconds=0.01", *flags.split()]):
            return main(), re.sub("[ |]+", " ", "".join(capsys.readouterr()))

    return run


def test_a_token_leaves_out_the_attention_of_its_prompt(compare):
    status, printed = compare("--builds stock ours/bin/llama-bench --lengths 24")
    assert status == 0
    assert "prompt of 24 240.0 160.0 1.500x [1.500, 1.500] 1.71x " in printed
    assert "token after 24 15.0 10.0 1.500x [1.500, 1.500] 2.00x 50% to 25% -" in printed


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "give --builds"),
        ("--builds ours stock", "the stock one first"),
        ("--builds stock stock", "never called lowtri"),
        ("--builds stock absent", "absent is neither"),
        ("--builds stock ours --bench-flags=--broken", "status 1: unknown flag"),
        ("--builds stock ours --batch 2", "--batch does not apply"),
    ],
)
def test_what_cannot_be_compared_is_refused(compare, flags, cause):
    status, printed = compare(flags)
    assert status == 2
    assert cause in printed
