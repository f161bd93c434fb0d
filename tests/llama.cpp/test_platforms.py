"""llama.cpp with the CMake flag, cross-built for other systems."""

import re
from pathlib import Path

import pytest
from llama_setup import EXACT, HERE, assert_served, built, check_backend_ops, run, verbose

pytestmark = pytest.mark.heavy

ROOT = HERE.parents[1]
WINE = ROOT / "scripts/wine.sh"
SVE = ["qemu-aarch64", "-cpu", "max,sve-default-vector-length=32"]
# Emulated vectors are too slow for the rest of test-backend-ops.
SMALL_CASES = r"hsk=65,|hsk=(64|72),.*kv=(96|113|128),nb=[23],"


def cross_build(platform):
    script = ROOT / "scripts/llama-cross.sh"
    return Path(run(script, platform, "check_nodes", "test-backend-ops").stdout.strip())


@pytest.fixture(scope="module")
def windows():
    return cross_build("windows")


@pytest.fixture(scope="module")
def sve():
    return cross_build("sve")


def test_nodes_under_wine(windows):
    assert_served(run(WINE, windows / "check_nodes.exe", EXACT, env=verbose()))


def test_backend_ops_under_wine(windows, show):
    show(check_backend_ops(WINE, windows / "test-backend-ops.exe", env=verbose()))


def test_nodes_with_sve(sve):
    assert "ptrue" in run("aarch64-linux-gnu-objdump", "-d", sve / "check_nodes").stdout
    assert_served(run(*SVE, sve / "check_nodes", EXACT, env=verbose()))


def test_backend_ops_with_sve(sve, show):
    show(check_backend_ops(*SVE, sve / "test-backend-ops", "-p", SMALL_CASES, env=verbose()))


def test_it_links_for_macos():
    symbols = run("llvm-nm", "-m", *cross_build("macos").glob("libggml-cpu.dylib")).stdout
    assert "_lowtri_plan_run (from liblowtri" in symbols
    assert "dynamically looked up" not in symbols


def test_the_hook_builds_in_the_manner_of_microsofts_compiler(tmp_path):
    """With wine's C headers. There are none for C++, so the rest of ggml stays unbuilt."""
    library = Path(run(ROOT / "run", "windows").stdout.strip())
    options = {
        "SYSTEM_NAME": "Windows",
        "SYSTEM_PROCESSOR": "AMD64",
        "C_COMPILER": "clang-cl-14",
        "CXX_COMPILER": "clang-cl-14",
        "C_FLAGS": "-imsvc /usr/include/wine/wine/msvcrt -imsvc /usr/include/wine/wine/windows",
        "TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
        "PROJECT_INCLUDE": library / "lib/cmake/lowtri/ggml.cmake",
    }
    flags = [f"-DCMAKE_{name}={value}" for name, value in options.items()]
    flags += [
        f"-DGGML_TREE={built('LOWTRI_LLAMA_TREE')}/ggml",
        "-DGGML_OPENMP=OFF",
        "-DGGML_CCACHE=OFF",
    ]
    run("cmake", "-GNinja Multi-Config", "-S", HERE, "-B", tmp_path, *flags)
    assert (tmp_path / "bin/Release/liblowtri-0.dll").is_file()

    rule = run("ninja", "-C", tmp_path, "-t", "query", "bin/Debug/ggml-cpu.dll").stdout
    objects = re.findall(r"\S+/hook/\w+\.c\.obj", rule)
    run("ninja", "-C", tmp_path, *objects)
    inputs = [*(tmp_path / each for each in objects), *re.findall(r"\S+/lowtri\.lib", rule)]
    dll = tmp_path / "hook.dll"
    alone = ["/dll", "/noentry", "/nodefaultlib", "/force:unresolved"]
    assert "symbol: lowtri" not in run("lld-link", *alone, f"/out:{dll}", *inputs).stderr
    imports = run("llvm-readobj", "--coff-imports", dll).stdout
    assert "liblowtri-0.dll" in imports and "lowtri_plan_run" in imports
