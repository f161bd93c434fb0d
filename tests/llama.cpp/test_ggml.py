"""Both ways into ggml. These need no more of llama.cpp than ggml itself."""

import os
import shlex
import sys
from pathlib import Path

import pytest
from llama_setup import built, call_counts, program, run, with_lowtri

# Two f32 results, each within 2e-6 of the truth.
EXACT = 4e-6
HALF = 1e-3
FAST = 1e-2
GGML_ALONE = 2e-2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ggml")
    source = Path(__file__).with_name("check_nodes.c")
    headers = f"-isystem{built('LOWTRI_LLAMA_TREE')}/ggml/include"
    run("cc", "-O2", "-Wall", "-Werror", "-fPIC", headers, "-c", source, "-o", folder / "check.o")
    return folder


def link_shared(folder, name, *flags):
    libraries = [program("libggml-cpu.so"), program("libggml-base.so")]
    search = f"-Wl,-rpath,{libraries[0].parent}"
    run("cc", *flags, folder / "check.o", *libraries, search, "-lm", "-o", folder / name)
    return folder / name


def link_static(folder, name, *flags):
    """An archive of the shared build's objects is a static ggml, with no second compilation."""
    targets = Path(built("LOWTRI_LLAMA_BUILD")) / "ggml/src/CMakeFiles"
    objects = [*targets.glob("ggml-cpu.dir/**/*.o"), *targets.glob("ggml-base.dir/**/*.o")]
    archive = folder / f"{name}.a"
    run("ar", "qcs", archive, *objects)
    lowtri = shlex.split(built("LOWTRI_GGML_LINK_FLAGS"))
    run("c++", "-fopenmp", folder / "check.o", *flags, archive, *lowtri, "-o", folder / name)
    return folder / name


@pytest.fixture(scope="module")
def check(folder):
    return link_shared(folder, "shared")


def assert_served(result):
    served, handed_back = call_counts(result.stderr)
    assert result.stdout == f"served {served} calls, handed {handed_back} back"


def test_preloaded(check):
    result = run(check, EXACT, env=with_lowtri())
    assert_served(result)
    assert "the first because the cache is not" in result.stderr


def test_preloaded_under_a_locally_opened_ggml(folder):
    library = link_shared(folder, "check.so", "-shared")
    script = "from ctypes import *; import sys; "
    script += f"sys.exit(CDLL(sys.argv[1], RTLD_LOCAL).check_nodes(c_double({EXACT})))"
    assert_served(run(sys.executable, "-c", script, library, env=with_lowtri()))


def test_static(folder):
    verbose = os.environ | {"LOWTRI_GGML_VERBOSE": "1"}
    assert_served(run(link_static(folder, "static"), EXACT, env=verbose))


@pytest.mark.parametrize(("precision", "bound"), [("half", HALF), ("fast", FAST)])
def test_coarser_precision(check, precision, bound):
    result = run(check, bound, env=with_lowtri(LOWTRI_GGML_PRECISION=precision))
    assert_served(result)
    assert f"{precision} precision" in result.stderr


def test_silent_unless_asked(check):
    assert run(check, EXACT, env=with_lowtri(LOWTRI_GGML_VERBOSE="0")).stderr == ""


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
