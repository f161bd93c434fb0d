"""The benchmark suite runs and reports. Nothing here depends on how fast the machine is."""

import json
import os
import re
import resource
import subprocess
from pathlib import Path

import pytest

BENCH = Path(__file__).resolve().parents[2] / "build/bench/kernels/lowtri-bench"
PRODUCTS = {"prefill_qk", "prefill_pv", "stream_qk", "stream_pv", "backward_dq", "backward_dkv"}
PASSES = {"pack_q", "pack_k", "pack_v", "narrow", "mask_scan", "prefill_softmax", "stream_softmax"}
FAMILIES = PRODUCTS | PASSES | {"plan", "decode"}


def bench(*flags, **options):
    command = [BENCH, "--benchmark_min_time=0.00001", *flags]
    return subprocess.run(command, capture_output=True, text=True, **options)


def report(pattern):
    done = bench(f"--benchmark_filter={pattern}", "--benchmark_format=json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["benchmarks"]


@pytest.fixture(scope="module")
def names():
    return bench("--benchmark_list_tests", check=True).stdout.split()


def test_every_usable_tier_has_every_family(names):
    tiers = (BENCH.parents[2] / "kernels/contract/tables.h").read_text()
    built = re.findall(r"X\((\w+),", re.search(r"define FOR_EACH_TIER.*", tiers)[0])
    usable = [
        tier
        for tier in built
        if bench("--benchmark_list_tests", env=os.environ | {"LOWTRI_ISA": tier}).returncode == 0
    ]
    assert "portable" in usable
    assert {tuple(name.split("/")[:2]) for name in names} == {
        (family, tier) for family in FAMILIES for tier in usable
    }
    assert len(set(names)) == len(names)


def test_every_micro_kernel_runs_and_counts_its_work():
    rows = report("(width:256|width:256/rows:8|softmax/[^:]*(:8)?|^mask_scan/.*)$")
    assert {row["name"].split("/")[0] for row in rows} == PRODUCTS | PASSES
    for row in rows:
        assert (row["FLOP/s"] > 0) == (row["name"].split("/")[0] in PRODUCTS), row
        assert row["bytes/s"] > 0 and 0 < row["of_limit"] < float("inf"), row


def test_decode_counts_its_work_at_each_level():
    rows = report("^decode/portable/f32/f16/dec-8b/.*keys:[0-9]+$")
    assert {tuple(row["name"].split("/")[5:7]) for row in rows} >= {
        (layout, level) for layout in ("head_major", "token_major") for level in ("L1", "memory")
    }
    for row in rows:
        # Four heads multiply and add each element of two bytes.
        assert row["FLOP/s"] == pytest.approx(4 * row["bytes/s"]), row
        assert 0 < row["of_limit"] < float("inf"), row


def test_every_variant_is_timed():
    table = (BENCH.parents[3] / "kernels/contract/variants.h").read_text()
    variants = re.findall(r'X\(\w+, "(\w+)", \w+, ([\d, ]+)\)', table)
    rows = report("^decode/portable/f32/f16/dec-8b/head_major/L1/")
    timed = [row["name"].rpartition("/")[2].partition(":")[0] for row in rows]
    assert variants
    for name, values in variants:
        assert timed.count(name) == values.count(",")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--benchmark_fliter=plan", "cannot use --benchmark_fliter"),
        ("--benchmark_repetitions=many", "cannot use --benchmark_repetitions"),
        ("--benchmark_format=yaml", "is unknown"),
        ("--benchmark_filter=nothing", "no benchmark"),
    ],
)
def test_a_bad_flag_fails(flag, message):
    done = bench("--benchmark_filter=^plan/portable/", flag)
    assert done.returncode == 1 and message in done.stderr


def test_a_benchmark_that_lacks_memory_fails_the_run():
    def within_little_memory(pattern):
        def limit():
            resource.setrlimit(resource.RLIMIT_DATA, (200 << 20, 200 << 20))

        return bench(f"--benchmark_filter={pattern}", preexec_fn=limit)

    assert within_little_memory("^plan/portable/").returncode == 0
    done = within_little_memory("^decode/portable/f32/f16/dec-8b/head_major/memory/keys:8192$")
    assert done.returncode == 1 and "GiB" in done.stderr
