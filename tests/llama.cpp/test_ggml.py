"""The ways into a ggml that is already built. These need no more of llama.cpp than ggml itself."""

import shlex
import sys
from pathlib import Path

import pytest
from llama_setup import EXACT, HERE, assert_served, built, program, run, verbose, with_lowtri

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


def link_static(folder, name, *flags):
    """An archive of the shared build's objects is a static ggml, with no second compilation."""
    archive = folder / f"{name}.a"
    run("ar", "qcs", archive, *ggml_objects())
    lowtri = shlex.split(built("LOWTRI_GGML_LINK_FLAGS"))
    run("c++", "-fopenmp", folder / "check.o", *flags, archive, *lowtri, "-o", folder / name)
    return folder / name


@pytest.fixture(scope="module")
def check(folder):
    return link_shared(folder, "shared")


def test_preloaded(check):
    result = run(check, EXACT, env=with_lowtri())
    assert_served(result)
    first_call, first_hand_back, at_exit = result.stderr.splitlines()
    assert first_call.startswith("lowtri: engaged with ") and "served" not in first_call
    assert "back to ggml, because lowtri does not read mxfp4" in first_hand_back
    assert "the first because lowtri does not read mxfp4" in at_exit


def check_each_locally(*libraries):
    script = "from ctypes import *; import sys; sys.exit(any("
    script += f"CDLL(name, RTLD_LOCAL).check_nodes(c_double({EXACT})) for name in sys.argv[1:]))"
    return run(sys.executable, "-c", script, *libraries, env=with_lowtri())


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


def test_static(folder):
    assert_served(run(link_static(folder, "static"), EXACT, env=verbose()))


@pytest.mark.parametrize(("precision", "bound"), [("half", HALF), ("fast", FAST)])
def test_coarser_precision(check, precision, bound):
    result = run(check, bound, env=with_lowtri(LOWTRI_GGML_PRECISION=precision))
    assert_served(result)
    assert f"{precision} precision" in result.stderr


def unasked(*command, **variables):
    return run(*command, env=with_lowtri(LOWTRI_GGML_VERBOSE="0", **variables)).stderr.splitlines()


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
    assert run("true", env=with_lowtri(LD_BIND_NOW="1")).stderr == ""


@pytest.mark.parametrize("variable", ["LOWTRI_GGML_PRECISION", "LOWTRI_ISA"])
def test_a_bad_setting_leaves_ggml_in_charge(check, variable):
    (line,) = run(check, GGML_ALONE, env=with_lowtri(**{variable: "quick"})).stderr.splitlines()
    assert line.startswith("lowtri: not engaged: ")
    assert "quick" in line


@pytest.mark.parametrize("function", ["ggml_version", "ggml_commit"])
def test_another_ggml_is_left_alone(folder, function):
    other = folder / f"{function}.c"
    other.write_text(f'const char *__wrap_{function}(void) {{ return "9999999"; }}')
    check = link_static(folder, function, f"-Wl,--wrap={function}", "-xc", other, "-xnone")
    (line,) = run(check, GGML_ALONE).stderr.splitlines()
    assert line.startswith("lowtri: not engaged: it was built against ggml")
    assert "9999999" in line


def test_blocks_are_written_as_ggmls_reference_writes_them(folder):
    tree, base = built("LOWTRI_LLAMA_TREE"), program("libggml-base.so")
    headers = [f"-isystem{tree}/ggml/include", f"-I{HERE.parents[1]}/include"]
    libraries = [base, f"-Wl,-rpath,{base.parent}", *shlex.split(built("LOWTRI_GGML_LINK_FLAGS"))]
    run("cc", "-O2", *headers, HERE / "check_blocks.c", *libraries, "-o", folder / "blocks")
    assert "portable iq4_nl: 0 of " in run(folder / "blocks").stdout
