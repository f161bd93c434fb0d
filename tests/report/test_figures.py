"""./run figures, on a stand-in for the benchmarks."""

import importlib
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

RUN = """#!/bin/sh
echo "$*" >>"$(dirname "$0")/commands"
[ "$1" != arm-model ] || exit 1
printf 'A machine\\n\\n## Title\\n\\n| Row | Speed |\\n| --- | ----- |\\n'
echo '| llama-4096 | prompt     | 1.500x [1.400, 1.600] |'
echo '| llama-4096 | generation | 1.100x [0.900, 1.300] |'
"""


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "bench/figures")
    return importlib.import_module


@pytest.fixture
def figures(load, tmp_path, monkeypatch):
    (tmp_path / "docs/reference").mkdir(parents=True)
    (tmp_path / "run").write_text(RUN)
    (tmp_path / "run").chmod(0o755)
    module = load("figures")
    monkeypatch.setattr(module, "ROOT", tmp_path)
    monkeypatch.setattr(module, "_setting", lambda: "A build")

    def run(cpu, *parts):
        with mock.patch.object(sys, "argv", ["figures", "--cpu", cpu, "--only", *parts]):
            module.main()
        return (tmp_path / "docs/reference/figures.md").read_text()

    return run


@pytest.mark.parametrize(
    ("printed", "shown"),
    [
        ("1.500x [1.400, 1.600]", "1.50x (1.40 to 1.60)"),
        ("0.800x [0.700, 0.900]", "0.80x (0.70 to 0.90)"),
        ("1.200x [0.990, 1.300]", "no gain shown (0.99 to 1.30)"),
        ("1.020x [1.003, 1.030]", "no gain shown (1.00 to 1.03)"),
        ("3.000x [2.000, 4.000] 75%", "no gain shown (few rounds)"),
    ],
)
def test_a_gain_is_claimed_only_where_its_interval_excludes_one(load, printed, shown):
    page = load("page")
    assert str(page.Ratio.of(page.RATIO.fullmatch(printed))) == shown


def test_a_failed_run_keeps_what_finished_and_says_how_to_go_on(figures, tmp_path):
    with pytest.raises(SystemExit, match=r"--cpu 'A CPU' --only arm$"):
        figures("A CPU", "arm", "llama.cpp")
    text = figures("A CPU")
    assert len((tmp_path / "commands").read_text().splitlines()) == 2
    assert "| llama-4096 | prompt | 1.50x (1.40 to 1.60) |" in text
    assert "| llama-4096 | generation | no gain shown (0.90 to 1.30) |" in text
    assert text.endswith("./run arm-model\n```\n\nNot measured.\n")
    chart = (tmp_path / "docs/gains.svg").read_text()
    assert all(words in chart for words in ("on A CPU", "1.50x", "no gain shown"))
    assert "1.10x" not in chart


def test_a_new_checkout_loses_no_figures_by_measuring_some(figures, tmp_path):
    first = figures("A CPU", "llama.cpp")
    shutil.rmtree(tmp_path / "build")
    assert figures("A CPU", "visible") == first
    assert "1.50x" in (tmp_path / "docs/gains.svg").read_text()
    assert "1.50x" in (tmp_path / "build/figures/a-cpu/figures.md").read_text()
    assert figures("A CPU", "llama.cpp").count("1.50x") == 2


def test_a_second_cpu_leaves_the_first_ones_page(figures, tmp_path):
    first = figures("A CPU")
    assert figures("../<b>$2$", "llama.cpp") == first
    assert "1.50x" not in (tmp_path / "docs/gains.svg").read_text()
    second = (tmp_path / "docs/reference/figures-b-2.md").read_text()
    assert second.startswith("# Figures: ../\\<b\\>\\$2\\$\n")
    assert "(gains-b-2.svg)" in second
    assert (tmp_path / "docs/reference/gains-b-2.svg").exists()


def test_a_run_into_another_folder_leaves_the_checkout_alone(figures, tmp_path):
    first, other = figures("A CPU"), tmp_path / "other"
    with pytest.raises(SystemExit, match=f"--into={other} --only arm$"):
        figures("A CPU", "arm", "llama.cpp", "--into", str(other))
    assert figures("A CPU") == first
    assert "1.50x" in (other / "docs/reference/figures.md").read_text()
    assert "1.50x" in (other / "docs/gains.svg").read_text()
