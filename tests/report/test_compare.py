import json
from pathlib import Path

import pytest

# Written by lowtri 0.1.0, with made-up timings. Every later release must read it.
FORMAT_1 = Path(__file__).with_name("report-format-1.json")


@pytest.fixture
def changed():
    return json.loads(FORMAT_1.read_bytes())


@pytest.fixture
def compare(run, changed, tmp_path):
    def with_the_stored_report(*flags):
        (tmp_path / "report.json").write_text(json.dumps(changed, sort_keys=True))
        return run("--compare", FORMAT_1, tmp_path, *flags)

    return with_the_stored_report


def slow_down(report, factor):
    entry = report["experiments"][0]["contenders"][-1]
    for key in ("median_ms", "low_ms", "high_ms"):
        entry[key] *= factor
    return entry


def test_a_reformatted_report_is_unchanged(compare):
    done = compare()
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "0 slower, 0 faster, 4 unchanged, 0 too noisy for a verdict\n"


def test_a_regression_is_named_and_fails(compare, changed):
    slow_down(changed, 1.3)
    done = compare()
    assert done.returncode == 1
    assert "masks causal 128 skipping 1.00 1.30 +30% slower" in " ".join(done.stdout.split())
    assert compare("--tolerance", 40).returncode == 0


def test_a_gain_passes(compare, changed):
    slow_down(changed, 0.5)
    done = compare()
    assert (done.returncode, "1 faster" in done.stdout) == (0, True)


def test_a_change_within_the_noise_has_no_verdict(compare, changed):
    slow_down(changed, 1.6)["low_ms"] = 0.9
    done = compare()
    assert (done.returncode, "1 too noisy" in done.stdout) == (0, True)


@pytest.mark.parametrize(("factor", "status"), [(1.3, 0), (2, 1)])
def test_a_steady_row_must_move_by_more_than_the_others_wander(compare, changed, factor, status):
    steady = slow_down(changed, factor)
    for experiment in changed["experiments"]:
        for entry in experiment["contenders"]:
            if entry is not steady:
                entry["high_ms"] = 1.5 * entry["low_ms"]
    done = compare()
    assert done.returncode == status
    assert "a change of under 50% gets no verdict" in done.stdout


def test_a_machine_that_slowed_down_is_no_regression(compare, changed):
    slow_down(changed, 1.3)["peak_gflops"] /= 1.3
    done = compare()
    assert (done.returncode, "probed limits" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("key", "value", "what"),
    [("cpu_model", "another", "machines"), ("threads", 64, "threads"), ("isa", "neon", "ISAs")],
)
def test_another_machine_gets_a_warning(compare, changed, key, value, what):
    changed["machine"][key] = value
    assert f"warning: the {what} differ" in compare().stderr


def test_a_fresh_report_matches_the_stored_format(run, tmp_path):
    shape = ("--heads", 1, "--width", 32, "--lengths", 128, "--contexts", 128, "--masks", "causal")
    assert (
        run(*shape, "--sections", "masks,decode", "--rounds", 8, "--out", tmp_path).returncode == 0
    )
    done = run("--compare", FORMAT_1, tmp_path)
    assert "slower" in done.stdout
    assert "one report only" not in done.stdout


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda report: report.update(format=2), "its format is 2"),
        (lambda report: report.pop("machine"), '"machine" is missing'),
        (lambda report: report.update(experiments=[]), "no shape and mask in common"),
        (lambda report: report.update(experiments=[7]), '"contenders" is missing'),
        (lambda report: slow_down(report, float("nan")), "not a positive number"),
    ],
)
def test_a_damaged_report_gets_one_line(compare, changed, damage, cause):
    damage(changed)
    done = compare()
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
