"""What scripts/llama-common.sh has built, and how to run it with lowtri."""

import os
import re
import shlex
import subprocess
from collections import Counter
from pathlib import Path

HERE = Path(__file__).parent
EXACT = 4e-6  # two f32 results, each within 2e-6 of the truth
CACHE_TYPES = {"f32", "f16", "bf16", "f8_e4m3", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1"}


def built(variable):
    assert variable in os.environ, f"{variable} is not set: run these through ./run integrations"
    return os.environ[variable]


def program(name):
    return Path(built("LOWTRI_LLAMA_BUILD")) / "bin" / name


def verbose(**variables):
    return os.environ | {"LOWTRI_GGML_VERBOSE": "1"} | variables


def built_in(**variables):
    return verbose(LD_LIBRARY_PATH=built("LOWTRI_GGML_BUILT_IN"), **variables)


def preloaded(**variables):
    return verbose(LD_PRELOAD=built("LOWTRI_GGML_PRELOAD"), **variables)


def run(*command, env=None):
    result = subprocess.run(
        [str(word) for word in command], env=env, capture_output=True, text=True, errors="replace"
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def installation():
    """The path of ggml.cmake, and the prefix that it is installed in."""
    flag = Path(built("LOWTRI_GGML_CMAKE"))
    return flag, next(each for each in flag.parents if (each / "include/lowtri.h").is_file())


def pkgconf(*questions):
    flag, prefix = installation()
    package = [f"--define-variable=prefix={prefix}", flag.parents[2] / "pkgconfig/lowtri.pc"]
    return shlex.split(run("pkgconf", *questions, *package).stdout)


def lowtri_flags():
    """To compile and link a program with the installed library."""
    return [
        *pkgconf("--cflags", "--static", "--libs"),
        f"-Wl,-rpath,{installation()[0].parents[2]}",
    ]


def call_counts(log):
    """How many calls lowtri served, and how many it handed back."""
    line = re.search(r"lowtri: engaged .*: served (\d+) calls, handed (\d+) back", log)
    assert line, log[-3000:]
    return int(line[1]), int(line[2])


def assert_served(result):
    """Of a run of check_nodes.c."""
    served, handed_back = call_counts(result.stderr)
    assert result.stdout == f"served {served} calls, handed {handed_back} back"


def check_backend_ops(*command, env):
    """Runs test-backend-ops on flash attention, and returns a summary."""
    result = run(*command, "-b", "CPU", "-o", "FLASH_ATTN_EXT", env=env)
    passed, cases = map(int, re.search(r"(\d+)/(\d+) tests passed", result.stdout).groups())
    served, handed_back = call_counts(result.stderr)
    tested = [
        tuple(re.findall(r"type_(?:K|V|KV)=(\w+)", line))
        for line in re.findall(r"FLASH_ATTN_EXT\(.*OK", result.stdout)
    ]
    others = Counter(types for types in tested if not set(types) <= CACHE_TYPES)
    assert passed == cases == len(tested) > 0
    assert (served, handed_back) == (cases - others.total(), others.total())
    return (
        f"test-backend-ops: {passed} of {cases} pass; served {served}, handed {handed_back} back\n"
        f"types that llama.cpp does not offer for its cache: {dict(others)}"
    )
