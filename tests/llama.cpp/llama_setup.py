"""What scripts/llama-common.sh has built, and how to run it with lowtri."""

import os
import re
import subprocess
from pathlib import Path


def built(variable):
    assert variable in os.environ, f"{variable} is not set: run these through ./run integrations"
    return os.environ[variable]


def program(name):
    return Path(built("LOWTRI_LLAMA_BUILD")) / "bin" / name


def with_lowtri(**variables):
    preload = {"LD_PRELOAD": built("LOWTRI_GGML_PRELOAD"), "LOWTRI_GGML_VERBOSE": "1"}
    return os.environ | preload | variables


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
