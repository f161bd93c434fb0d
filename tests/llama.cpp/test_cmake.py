"""The way in through ggml.cmake."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from llama_setup import (
    EXACT,
    HERE,
    assert_served,
    built,
    call_counts,
    installation,
    lowtri_flags,
    pkgconf,
    run,
    verbose,
)

UNOPTIMISED = "-DCMAKE_BUILD_TYPE=None"  # compiles several times sooner


def ggml_tree():
    return Path(built("LOWTRI_LLAMA_TREE")) / "ggml"


def configure(folder, *options, tree=None, flag=None):
    flag = f"-DCMAKE_PROJECT_INCLUDE={flag or built('LOWTRI_GGML_CMAKE')}"
    command = ["cmake", "-GNinja", "-S", HERE, "-B", folder, f"-DGGML_TREE={tree or ggml_tree()}"]
    return subprocess.run([*command, flag, *options], capture_output=True, text=True)


def build(folder, *options, flag=None):
    configured = configure(folder, *options, flag=flag)
    assert "lowtri: built into ggml-cpu" in configured.stdout, configured.stderr
    run("cmake", "--build", folder)


def check(folder):
    assert_served(run(folder / "bin/check_nodes", EXACT, env=verbose()))
    assert "never reached lowtri" in run(folder / "bin/softmax", "attention", 1).stderr


@pytest.fixture(scope="module")
def static_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("static")
    flag, prefix = installation()
    moved = shutil.copytree(prefix, folder / "an installation", symlinks=True)
    options = ["-DBUILD_SHARED_LIBS=OFF", "-DGGML_FATAL_WARNINGS=ON", UNOPTIMISED]
    build(folder / "build", *options, flag=moved / flag.relative_to(prefix))
    return folder / "build"


def test_static_and_unoptimised_from_a_moved_installation(static_build):
    check(static_build)


@pytest.fixture(scope="module")
def trace(static_build):
    """Links the static ggml outside CMake, and gives what runs it with trace_plans.c."""
    program = static_build / "traced"
    sources = [HERE / "check_nodes.c", HERE / "trace_plans.c", f"-I{ggml_tree()}/include"]
    ggml = [static_build / f"ggml/src/libggml{part}.a" for part in ("", "-cpu", "-base")]
    flags = ["-Wl,--wrap=lowtri_plan_size,--wrap=lowtri_plan_init", "-fopenmp", "-lstdc++"]
    run("cc", *sources, *ggml, *flags, *lowtri_flags(), "-o", program)

    def trace(*case):
        result = run(program, EXACT, *case, env=verbose())
        assert_served(result)
        lines = result.stderr.splitlines()
        plans = [json.loads(line) for line in lines if line.startswith("{")]
        assert len(plans) >= 3
        return plans, lines.count("sized")

    return trace


@pytest.mark.parametrize("case", ["top keys", "top keys of a prompt"])
def test_sparse_attention_costs_its_keys(trace, case):
    plans, _ = trace(case)
    assert all(plan["hint"] == 32 and plan["computed"] <= 2 * plan["allowed"] for plan in plans)


@pytest.mark.parametrize("case", ["a shared prompt", "drafts on a shared prompt"])
def test_a_prompt_that_lists_of_rows_share_is_read_once(trace, case):
    plans, _ = trace(case)
    assert all(plan["shared"] > 0.7 * plan["computed"] for plan in plans)


def test_a_plan_is_sized_only_when_its_memory_must_grow(trace):
    plans, sizings = trace()
    assert 0 < sizings < len(plans) / 5


def test_pkg_config_names_the_file():
    assert pkgconf("--variable=ggml_cmake") == [str(installation()[0])]


def test_the_hook_is_standard_c_without_atomics_or_threads():
    flag, prefix = installation()
    files = sorted(flag.parent.glob("hook/*"))
    text = "".join(file.read_text() for file in files)
    assert set(re.findall(r"#include <(.+)>", text)) == {"stdio.h"}
    assert set(re.findall(r"\b_[A-Z_]\w*", text)) == {"_Generic", "_Static_assert"}
    headers = [f"-isystem{ggml_tree() / each}" for each in ("include", "src", "src/ggml-cpu")]
    features = [f"-DLOWTRI_GGML_HAS_{each}=1" for each in ("KV_ROWS", "FP8", "USE_REF")]
    strictly = ["-std=c11", "-pedantic-errors", "-Werror=vla", "-fsyntax-only"]
    sources = [file for file in files if file.suffix == ".c"]
    run("cc", *strictly, *headers, f"-I{prefix}/include", *features, *sources)


@pytest.mark.heavy
@pytest.mark.parametrize(
    "options",
    [
        "-DBUILD_SHARED_LIBS=ON -DGGML_OPENMP=OFF",
        "-DBUILD_SHARED_LIBS=OFF -DGGML_LTO=ON",
        f"-DGGML_NATIVE=OFF -DGGML_BACKEND_DL=ON -DGGML_CPU_ALL_VARIANTS=ON {UNOPTIMISED}",
    ],
    ids=["shared", "lto", "all-variants"],
)
def test_other_builds(tmp_path, options):
    build(tmp_path, "-DCMAKE_BUILD_TYPE=Release", *options.split())
    check(tmp_path)
    for library in tmp_path.glob("bin/libggml-cpu*.so"):
        assert "lowtri" not in run("nm", "--dynamic", library).stdout


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("src/ggml-cpu/ggml-cpu.c", "ggml_compute_forward_flash_attn_ext(", "attend("),
        ("src/ggml-cpu/ops.h", "flash_attn_ext(const", "flash_attn_ext(int more, const"),
        ("src/ggml-cpu/ggml-cpu-impl.h", "int ith, nth;", "int thread, threads;"),
        ("include/ggml.h", "logit_softcap);", "logit_softcap, float more);"),
    ],
)
def test_a_changed_ggml_fails_to_configure(tmp_path, file, old, new):
    tree = shutil.copytree(ggml_tree(), tmp_path / "ggml")
    (tree / file).write_text((tree / file).read_text().replace(old, new))
    result = configure(tmp_path / "build", tree=tree)
    assert result.returncode != 0
    assert "lowtri: the interface of ggml has changed" in result.stderr


def test_a_build_with_no_cpu_backend_fails_to_configure(tmp_path):
    result = configure(tmp_path, "-DGGML_CPU=OFF")
    assert result.returncode != 0 and "compiles no ggml-cpu.c" in result.stderr


def test_the_file_in_the_source_tree_names_the_right_one(tmp_path):
    result = configure(tmp_path, flag=HERE.parents[1] / "integrations/llama.cpp/ggml.cmake")
    assert result.returncode != 0 and "python -m lowtri.ggml" in " ".join(result.stderr.split())


GENERATE = """
import sys, llama_cpp
model = llama_cpp.Llama(sys.argv[1], flash_attn=True, verbose=False)
print(model("1, 2, 3, 4, 5, 6,", max_tokens=12, temperature=0)["choices"][0]["text"])
"""


@pytest.mark.heavy
def test_pip_builds_llama_cpp_python_on_the_wheel(tmp_path):
    environment = {name: value for name, value in verbose().items() if name != "PYTHONPATH"}
    python = tmp_path / "env/bin/python"
    run("/usr/bin/python3", "-m", "venv", python.parents[1])
    wheel = run(HERE.parents[1] / "run", "wheel", tmp_path).stdout.strip()
    run(python, "-m", "pip", "install", wheel, env=environment)

    manual = (HERE.parents[1] / "docs/llama-cpp.md").read_text()
    (recipe,) = re.findall(r"\n(CMAKE_ARGS=.*?)\n```", manual, re.S)
    pinned = f"source {python.parent}/activate\n{recipe}=={built('LOWTRI_LLAMA_RELEASE')}"
    run("bash", "-ec", pinned, env=environment)
    result = run(python, "-c", GENERATE, built("LOWTRI_GGUF"), env=environment)
    assert result.stdout.startswith(" 7, 8, 9,")
    served, handed_back = call_counts(result.stderr)
    assert served > 0 == handed_back
