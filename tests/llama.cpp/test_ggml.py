"""Preloading into a ggml that is already built. These need no more of llama.cpp than ggml."""

import sys
from pathlib import Path

import pytest
from llama_setup import (
    EXACT,
    HERE,
    assert_served,
    built,
    call_counts,
    lowtri_flags,
    preloaded,
    program,
    run,
)

HALF = 1e-3
FAST = 1e-2
GGML_ALONE = 2e-2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ggml")
    headers = f"-isystem{built('LOWTRI_LLAMA_TREE')}/ggml/include"
    for source, name in (("check_nodes.c", "check.o"), ("softmax.c", "softmax.o")):
        run(
            "cc",
            "-O2",
            "-Wall",
            "-Werror",
            "-fPIC",
            headers,
            "-c",
            HERE / source,
            "-o",
            folder / name,
        )
    return folder


def link_shared(folder, name, *flags, main="check.o"):
    libraries = [program("libggml.so"), program("libggml-base.so")]
    search = f"-Wl,-rpath,{libraries[0].parent}"
    run("cc", *flags, folder / main, *libraries, search, "-lm", "-o", folder / name)
    return folder / name


def ggml_objects():
    return list(Path(built("LOWTRI_LLAMA_BUILD")).glob("ggml/src/CMakeFiles/*.dir/**/*.o"))


@pytest.fixture(scope="module")
def check(folder):
    return link_shared(folder, "shared")


def test_preloaded(check):
    result = run(check, EXACT, env=preloaded())
    assert_served(result)
    first_call, first_hand_back, at_exit = result.stderr.splitlines()
    assert first_call.startswith("lowtri: engaged with ") and "served" not in first_call
    assert "back to ggml, because lowtri does not read mxfp4" in first_hand_back
    assert "the first because lowtri does not read mxfp4" in at_exit


def check_each_locally(*libraries):
    script = "from ctypes import *; import sys; sys.exit(any("
    script += f"CDLL(name, RTLD_LOCAL).check_nodes(c_double({EXACT})) for name in sys.argv[1:]))"
    return run(sys.executable, "-c", script, *libraries, env=preloaded())


def test_preloaded_under_two_locally_opened_ggmls(folder):
    second = folder / "second.so"
    run("c++", "-shared", "-fopenmp", folder / "check.o", *ggml_objects(), "-o", second)
    result = check_each_locally(link_shared(folder, "first.so", "-shared"), second)
    counts = result.stdout[: len(result.stdout) // 2]
    assert result.stderr.count(counts) == 2


@pytest.mark.parametrize("order", [1, -1])
def test_an_older_ggml_beside_it_keeps_its_own_kernel(folder, order):
    older = folder / "older.so"
    run("cc", "-shared", "-fPIC", HERE / "older_ggml.c", "-o", older)
    result = check_each_locally(*[older, link_shared(folder, "check.so", "-shared")][::order])
    assert_served(result)
    assert result.stderr.count("not engaged: it was built against ggml") == 1


def test_teams_that_run_at_once(folder):
    script = f"""
import concurrent.futures, ctypes, sys
check = ctypes.CDLL(sys.argv[1]).check_nodes
with concurrent.futures.ThreadPoolExecutor(3) as teams:
    sys.exit(any(teams.map(check, [ctypes.c_double({EXACT})] * 3)))
"""
    library = link_shared(folder, "check.so", "-shared")
    result = run(sys.executable, "-c", script, library, env=preloaded(OMP_WAIT_POLICY="passive"))
    served, handed_back = call_counts(result.stderr)
    assert result.stdout == f"served {served / 3:g} calls, handed {handed_back / 3:g} back" * 3


@pytest.mark.parametrize(("precision", "bound"), [("half", HALF), ("fast", FAST)])
def test_coarser_precision(check, precision, bound):
    result = run(check, bound, env=preloaded(LOWTRI_PRECISION=precision))
    assert_served(result)
    assert f"{precision} precision" in result.stderr


def unasked(*command, **variables):
    return run(*command, env=preloaded(LOWTRI_GGML_VERBOSE="0", **variables)).stderr.splitlines()


def test_only_the_first_hand_back_is_told_unasked(check):
    (line,) = unasked(check, EXACT)
    assert "because lowtri does not read mxfp4; use a type such as f16" in line


def test_a_rejected_profile_gets_one_warning(check, tmp_path):
    path = tmp_path / "profile.json"
    path.write_text("{")
    line, _hand_back = unasked(check, EXACT, LOWTRI_PROFILE=str(path))
    assert f"{path} is rejected" in line and "ends too soon" in line and "lowtri-tune" in line


def test_a_recording_that_is_lost_gets_one_warning(folder, tmp_path):
    path = tmp_path / "calls.json"
    script = f"""
import ctypes, os, sys
check = lambda: ctypes.CDLL(sys.argv[1]).check_nodes(ctypes.c_double({EXACT}))
check()
os.rename("{tmp_path}", "{tmp_path}-moved")
open("{tmp_path}", "w").close()
check()
"""
    library = link_shared(folder, "check.so", "-shared")
    _hand_back, line = unasked(sys.executable, "-c", script, library, LOWTRI_RECORD=str(path))
    assert f"not saved to {path}" in line and "LOWTRI_RECORD" in line


@pytest.mark.parametrize(
    ("use", "count", "warning_lines"),
    [("attention", 3, [1]), ("masked", 3, [1]), ("attention", 1001, [0]), ("classifier", 3, [])],
)
def test_attention_that_never_reaches_lowtri_gets_one_warning(folder, use, count, warning_lines):
    lines = unasked(link_shared(folder, "softmax", main="softmax.o"), use, count)
    assert [i for i, line in enumerate(lines) if line != "end"] == warning_lines
    assert all(
        "never reached lowtri" in lines[i] and "flash_attn=True" in lines[i] for i in warning_lines
    )


def test_inert_in_other_programs():
    assert run("true", env=preloaded(LD_BIND_NOW="1")).stderr == ""


@pytest.mark.parametrize("variable", ["LOWTRI_PRECISION", "LOWTRI_ISA"])
def test_a_bad_setting_leaves_ggml_in_charge(check, variable):
    (line,) = run(check, GGML_ALONE, env=preloaded(**{variable: "quick"})).stderr.splitlines()
    assert line.startswith("lowtri: not engaged: ")
    assert "quick" in line


@pytest.mark.parametrize("function", ["ggml_version", "ggml_commit"])
def test_another_ggml_is_left_alone(folder, function):
    other = folder / f"{function}.c"
    other.write_text(f'const char *{function}(void) {{ return "9999999"; }}')
    library = folder / f"lib{function}.so"
    first_wins = ["-Wl,--allow-multiple-definition", "-xc", other, "-xnone"]
    run("c++", "-shared", "-fPIC", "-fopenmp", *first_wins, *ggml_objects(), "-o", library)
    run("cc", folder / "check.o", library, "-lm", "-o", folder / function)
    (line,) = unasked(folder / function, GGML_ALONE)
    assert line.startswith("lowtri: not engaged: it was built against ggml")
    assert "9999999" in line


def test_blocks_are_written_as_ggmls_reference_writes_them(folder):
    tree, base = built("LOWTRI_LLAMA_TREE"), program("libggml-base.so")
    flags = [f"-isystem{tree}/ggml/include", base, f"-Wl,-rpath,{base.parent}", *lowtri_flags()]
    run("cc", "-O2", HERE / "check_blocks.c", *flags, "-o", folder / "blocks")
    assert "portable iq4_nl: 0 of " in run(folder / "blocks").stdout
