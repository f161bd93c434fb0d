"""What scripts/llama-common.sh has built, and how to run it with lowtri."""

import os
import re
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
EXACT = 4e-6  # two f32 results, each within 2e-6 of the truth


def built(variable):
    assert variable in os.environ, f"{variable} is not set: run these through ./run integrations"
    return os.environ[variable]


def program(name):
    return Path(built("LOWTRI_LLAMA_BUILD")) / "bin" / name


def verbose(**variables):
    return os.environ | {"LOWTRI_GGML_VERBOSE": "1"} | variables


def with_lowtri(**variables):
    return verbose(LD_PRELOAD=built("LOWTRI_GGML_PRELOAD"), **variables)


def run(*command, env=None):
    result = subprocess.run(
        [str(word) for word in command], env=env, capture_output=True, text=True, errors="replace"
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def call_counts(log):
    """How many calls lowtri served, and how many it handed back."""
    line = re.search(r"lowtri: engaged .*: served (\d+) calls, handed (\d+) back", log)
    assert line, log[-3000:]
    return int(line[1]), int(line[2])


def assert_served(result):
    """Of a run of check_nodes.c."""
    served, handed_back = call_counts(result.stderr)
    assert result.stdout == f"served {served} calls, handed {handed_back} back"
