import csv
import json
import math
import re
import shlex
import signal
import statistics
import subprocess
from pathlib import Path

import pytest

TUNER = Path(__file__).parents[2] / "build" / "tune" / "lowtri-tune"
TINY = ("--heads", 1, "--width", 32, "--masks", "causal", "--sections", "masks")


def section(report, name, mask=None):
    return [
        each
        for each in report["experiments"]
        if each["section"] == name and mask in (None, each["mask"]["name"])
    ]


def test_pair_ratios_are_the_known_ones(report):
    visible = {
        "causal": lambda n: n * (n + 1) / 2,
        "window": lambda n: 32 * n - 32 * 31 / 2,
        "prefix": lambda n: n * (n + 1) / 2 + n / 4 * (n / 4 - 1) / 2,
        "padding": lambda n: n * n / 2,
        "top-k": lambda n: 4 * n - 4 * 3 / 2,
    }
    for mask, pairs in visible.items():
        ratios = [each["pair_ratio"] for each in section(report, "masks", mask)]
        assert ratios == pytest.approx([n * n / pairs(n) for n in (128, 256, 512)], rel=1e-5)


def test_dense_computes_every_pair_and_skipping_does_not(report):
    assert len(section(report, "masks")) == 6 * 3
    for each in section(report, "masks"):
        full, dense, skipping = each["contenders"]
        assert dense["computed_pairs"] == full["computed_pairs"] == 4 * each["shape"]["keys"] ** 2
        assert dense["visible_pairs"] == skipping["visible_pairs"]
        assert each["tile_ratio"] <= each["pair_ratio"]
        if each["shape"]["keys"] == 512:
            assert skipping["computed_pairs"] < dense["computed_pairs"]


def test_a_shared_prefix_spares_bytes_and_no_pair(folder, report):
    (step,) = section(report, "sharing", "shared-prefix")
    private, shared = step["contenders"]
    assert private["visible_pairs"] == shared["visible_pairs"] == 8 * 4 * 1024
    assert (private["shared_pairs"], shared["shared_pairs"]) == (0, 8 * 4 * 896)
    assert shared["cache_bytes"] == (896 + 8 * 128) * 2 * 2 * 32 * 4
    assert step["byte_ratio"] == pytest.approx(8 * 1024 / (896 + 8 * 128), rel=1e-5)
    printed = (folder / "printed.txt").read_text(encoding="utf-8")
    assert re.search(r"\n +1024 .*x \[.*\] +4\.27x +32768 +28672 ", printed)


def test_a_shared_step_that_exceeds_memory_spares_the_rest(run):
    sizes = ("--lengths", 64, "--contexts", "100,2000000000", "--rounds", 8)
    done = run(*TINY, "--masks", "shared-prefix", *sizes)
    assert "Not measured (did not fit in memory): shared-prefix at 2000000000." in done.stdout
    assert re.search(r"shared pairs.*\n +112 .* 896 +0 ", done.stdout)


def test_every_figure_rests_on_enough_calls(report):
    for each in report["experiments"]:
        baseline, *others = each["contenders"]
        assert baseline["speedup"] is None
        for entry in others:
            assert entry["speedup"]["low"] <= entry["speedup"]["median"] <= entry["speedup"]["high"]
        for entry in each["contenders"]:
            assert entry["calls"] >= each["rounds"] == 8
            assert 0 < entry["median_ms"] <= entry["p95_ms"]
            assert entry["peak_gflops"] > 0
            assert (entry["peak_gbps"] is not None) == (each["shape"]["queries"] == 1)


def test_each_isa_runs_its_own_kernels_and_threads_double(report):
    entries = section(report, "isa")[0]["contenders"]
    assert [entry["isa"] for entry in entries] == [entry["name"] for entry in entries]
    assert (entries[0]["isa"], entries[-1]["isa"]) == ("portable", report["machine"]["isa"])
    prefill, decode = section(report, "threads")
    assert (prefill["shape"]["queries"], decode["shape"]["queries"]) == (512, 1)
    for each in (prefill, decode):
        assert [entry["threads"] for entry in each["contenders"]] == [1, 2]


def test_growth_is_the_fit_of_the_medians(report):
    fits = {fit["series"]: fit for fit in report["growth"]}
    points = section(report, "masks", "causal")
    line = statistics.linear_regression(
        [math.log(each["shape"]["keys"]) for each in points],
        [math.log(each["contenders"][-1]["median_ms"]) for each in points],
    )
    assert fits["causal"]["exponent"] == pytest.approx(line.slope, abs=1e-4)
    assert fits["causal"]["pair_exponent"] == pytest.approx(2, abs=0.01)
    assert fits["window"]["pair_exponent"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    ("name", "key"), [("model", "per_prompt"), ("decode", "per_generated_token")]
)
def test_model_totals_add_up_the_layers(report, name, key):
    total = report["model"][key][-1]
    ms = {
        each["mask"]["name"]: each["contenders"][0]["median_ms"]
        for each in section(report, name)
        if each["shape"]["keys"] == total["tokens"]
    }
    layers = [
        x["contenders"][0] for x in section(report, name) if x["shape"]["keys"] == total["tokens"]
    ]
    assert total["noisy"] == any(each["high_ms"] > 1.25 * each["low_ms"] for each in layers)
    assert total["ms"] == pytest.approx(2 * ms["causal"] + 4 * ms["window"], rel=1e-4)


def test_the_terminal_shows_the_speedup_beside_the_pair_ratio(folder, report):
    printed = (folder / "printed.txt").read_text(encoding="utf-8")
    assert re.search(rf"ISA +{report['machine']['isa']}\nThreads +2\n", printed)
    assert re.search(r"full ms +dense ms +causal ms +over full +2N/\(N\+1\)", printed)
    assert re.search(r"\n +512 .*x \[.*\] +1\.996x", printed)


def test_without_a_workload_the_causal_speedup_is_the_finding(run, tmp_path):
    done = run(*TINY, "--lengths", 64, "--rounds", 8, "--out", tmp_path)
    report = json.loads((tmp_path / "report.json").read_bytes())
    assert done.stdout.startswith(report["finding"])
    assert "full attention" in report["finding"]
    assert "attention only" in report["finding"]
    speedup = section(report, "masks", "causal")[-1]["contenders"][-1]["speedup"]
    assert ("too noisy for a verdict" in report["finding"]) == speedup["noisy"]


def test_the_tables_are_printed_only_on_request(run):
    tiny = ("--heads", 1, "--width", 32, "--budget", 0.3, "--rounds", 8)
    printed = run(*tiny).stdout
    assert re.search(r"\n +causal +\d+ +~?[\d.]+x \[.*\] +(1\.9\d|2\.00)x\n", printed)
    assert ("add --tables" in printed, "over dense" in printed) == (True, False)
    assert "over dense" in run(*tiny, "--tables").stdout


def test_the_csv_matches_the_json_and_keeps_names_as_text(folder, report):
    with (folder / "report.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    medians = [entry["median_ms"] for each in report["experiments"] for entry in each["contenders"]]
    assert [float(row["median_ms"]) for row in rows] == medians
    assert report["model"]["name"].startswith('=1+1, "é" </script>')
    assert {row["model"] for row in rows} == {"'" + report["model"]["name"]}
    assert all(any(row[column] for row in rows) for column in rows[0].keys() - {"recorded_seconds"})


def test_the_recorded_command_can_be_pasted(folder, report):
    assert str(folder) in shlex.split(report["command"])


def test_a_path_that_is_not_utf8_leaves_the_json_valid(run, tmp_path):
    out = tmp_path / "日本語 caf\udce9"
    assert run(*TINY, "--lengths", 64, "--rounds", 8, "--out", out).returncode == 0
    assert r"日本語 caf\xe9'" in json.loads((out / "report.json").read_bytes())["command"]


def test_what_does_not_fit_the_budget_is_named_and_has_no_figures(run, tmp_path):
    done = run(*TINY, "--lengths", "64,500000", "--budget", 0.2, "--out", tmp_path)
    assert "Not measured (did not fit the time budget): causal at 500000." in done.stdout
    left_out = json.loads((tmp_path / "report.json").read_bytes())["experiments"][1]
    assert (left_out["rounds"], left_out["contenders"]) == (0, [])


@pytest.mark.parametrize("job", ["--sections=masks", "--sections=isa", "--self-check"])
def test_when_nothing_fits_the_budget_nothing_is_begun(run, job):
    done = run("--heads", 1, "--width", 1, "--lengths", 1000000, "--budget", 3, job)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "nothing fits a budget of 3 s" in done.stderr


def test_tuned_runs_the_profile_and_default_does_not(run, environment, tmp_path):
    path, shape = tmp_path / "profile.json", ("--heads", "1", "--width", "32")
    tune = [TUNER, *shape, "--queries", "64", "--budget", "30", "--profile", path]
    subprocess.run(tune, env=environment, capture_output=True, check=True)
    profile = json.loads(path.read_bytes())
    profile["entries"][0].update(isa="portable", threads=1)
    path.write_text(json.dumps(profile))
    done = run(
        *(*shape, "--lengths", 64, "--contexts", 64, "--sections", "tuning", "--rounds", 8),
        *("--profile", path, "--out", tmp_path),
    )
    assert "over default" in done.stdout
    report = json.loads((tmp_path / "report.json").read_bytes())
    default, tuned = section(report, "tuning")[0]["contenders"]
    assert (default["isa"], tuned["isa"]) == (report["machine"]["isa"], "portable")

    sizes = ("--lengths", 64, "--contexts", 64, "--rounds", 8)
    run(*shape, *sizes, "--sections", "caches", "--profile", path, "--out", tmp_path)
    caches = section(json.loads((tmp_path / "report.json").read_bytes()), "caches")
    terms = {(entry["isa"], entry["threads"]) for entry in caches[0]["contenders"]}
    assert terms == {(default["isa"], default["threads"])}


def test_the_self_check_exits_by_its_count(run):
    done = run("--self-check", "--heads", 1, "--width", 32, "--lengths", 64, "--rounds", 8)
    verdicts = re.findall(r"\] +(yes|no)\n", done.stdout)
    assert len(verdicts) == 10
    assert done.returncode == (verdicts.count("yes") < 9)


def test_an_interrupt_keeps_what_is_finished(start, tmp_path):
    process = start(*TINY, "--lengths", "64,4096,8192", "--rounds", 8, "--out", tmp_path)
    assert process.stderr.readline().startswith("[1/3]")
    assert process.stderr.readline().startswith("[2/3]")
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 130
    first, _, last = json.loads((tmp_path / "report.json").read_bytes())["experiments"]
    assert (first["rounds"], last["left_out"]) == (8, "interrupted")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--fast", "--fast"),
        ("--benchmark_filter=x", "--benchmark_filter"),
        ("--lengths 2k", '"2k" is not a whole number'),
        ("--lengths 128,0", '"0"'),
        ("--budget nan", "--budget"),
        ("--masks triangle", "triangle"),
        ("--isa mmx", '--isa is "mmx"'),
        ("--type q4_0", "--type: q4_0 not in {f32,f16,bf16}"),
        ("--kv-type q8_0 --width 80", "multiples of 32"),
        ("--heads 6 --kv-heads 4", "does not divide"),
        ("--lengths 128,2000000000", "GiB of memory"),
        ("--sections sharing --contexts 2000000000", "GiB of memory"),
        ("--model missing.json", "missing.json: No such file"),
        ("--model 'two\nlines'", r"two\x0alines"),
        ("--model {tmp}/file", "line 1, column 1"),
        ("--model {tmp}/file --heads 4", "excludes"),
        ("--calls {tmp}/file", "line 1, column 1"),
        ("--calls {tmp}/file --batch 2", "excludes --batch"),
        ("--out {tmp}/file/below", "cannot write"),
        ("--out {tmp}", "report.csv: Is a directory"),
        ("--out ''", "--out"),
        ("--sections tuning", "nothing to measure"),
        ("--compare old.json", "--compare"),
        ("--compare a b --quick", "takes no --quick"),
    ],
)
def test_bad_input_gets_one_line_before_any_timing(run, tmp_path, arguments, cause):
    (tmp_path / "file").write_text("layers: 12")
    (tmp_path / "report.csv").mkdir()
    done = run(*shlex.split(arguments.format(tmp=tmp_path)))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
