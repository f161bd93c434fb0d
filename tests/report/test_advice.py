"""A report on a model or on recorded calls, and what it recommends."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

TUNER = Path(__file__).parents[2] / "build" / "tune" / "lowtri-tune"
QUICK = ("--rounds", 8, "--lengths", 64, "--contexts", 64)
PROGRAM = """
import lowtri, numpy as np
q, k = np.ones((1, 4, 200, 32), "f"), np.ones((1, 2, 200, 32), "e")
for _ in range(30):
    lowtri.attention(q, k, k.copy(), causal=True)
    lowtri.attention(q[:, :, :1], k, k.copy(), causal=True)
"""

PICKS_AND_A_POOL = """
import lowtri, numpy as np
q, k = np.ones((12, 2, 1, 32), "f"), np.ones((1, 2, 600, 32), "f")
v, picks = k.copy(), np.arange(0, 600, 12, dtype="i").reshape(1, 1, 1, 50)
for _ in range(30):
    lowtri.attention(q[:1], k, v, causal=True, key_indices=picks)
    lowtri.attention(q, *(np.broadcast_to(x, (12, 2, 600, 32)) for x in (k, v)), causal=True)
"""


def experiments(report, section):
    return [each for each in report["experiments"] if each["section"] == section]


@pytest.fixture
def report_on(run, tmp_path):
    def measure(*arguments):
        done = run(*arguments, *QUICK, "--out", tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout, json.loads((tmp_path / "report.json").read_bytes())

    return measure


def test_the_answer_leads_and_the_workloads_tables_follow(folder, report):
    printed = (folder / "printed.txt").read_text(encoding="utf-8")
    assert re.match(r"This model's attention takes .* ms for a prompt of 512", report["finding"])
    assert list(report["answers"]) == ["Mask", "Limit", "Cache", "Threads"]
    answer = [report["finding"], *report["answers"].values(), *report["settings"].values()]
    tables = ["Attention per prompt", "Caches", "Prefill: causal", "Threads:"]
    places = [printed.index(f"{each}\n") for each in answer] + [*map(printed.index, tables)]
    assert places == sorted(places)


def test_every_cache_type_has_its_bytes_and_its_error(report):
    prompt, token = experiments(report, "caches")
    assert [e["name"] for e in prompt["contenders"]] == [e["name"] for e in token["contenders"]]
    usual = {e["kv_type"]: e for e in token["contenders"] if e["precision"] == "default"}
    # The bytes of 32 elements, and the error that so many bits leave of normal data.
    known = {"f32": (128, 3e-7), "f16": (64, 3e-4), "q8_0": (34, 7e-3), "q4_0": (18, 0.12)}
    for name, (size, error) in known.items():
        keys_seen = usual[name]["visible_pairs"] // 4
        assert usual[name]["cache_bytes"] == 2 * 2 * keys_seen * size
        assert error / 3 < usual[name]["error"] < error * 3
    assert {"bf16", "q4_1", "q5_0", "q5_1", "iq4_nl"} < usual.keys()


def test_a_choice_is_recommended_only_beyond_the_noise(report):
    prompt, token = (each["contenders"] for each in experiments(report, "caches"))

    def gain(a, b, point):
        return 2 / (1 / a["speedup"][point] + 1 / b["speedup"][point])

    def is_exact(a, b):
        return max(a["error"], b["error"]) <= 0.015

    def is_noisy(a, b):
        return a["speedup"]["noisy"] or b["speedup"]["noisy"]

    winners = [
        (max(a["error"], b["error"]), gain(a, b, "median"), a)
        for a, b in zip(prompt[1:], token[1:], strict=True)
        if is_exact(a, b) and not is_noisy(a, b) and gain(a, b, "low") >= 1.05
    ]
    has_doubt = any(
        is_exact(a, b) and is_noisy(a, b) and gain(a, b, "high") >= 1.05
        for a, b in zip(prompt[1:], token[1:], strict=True)
    )
    close = [each for each in winners if all(1.05 * each[1] > other[1] for other in winners)]
    most_exact = tuple(
        f"Use {a['kv_type']} K and V at {a['precision']} precision"
        + (":" if a["precision"] == "default" else f" (LOWTRI_PRECISION={a['precision']}):")
        for error, _, a in close
        if error == min(each[0] for each in close)
    )
    advice = report["recommendation"]
    assert advice.startswith(most_exact or ("No cache" if has_doubt else "Keep f32 K and V"))
    assert ("too noisy" in advice) == has_doubt
    applied = re.findall(r"-ctk (\w+)", report["settings"].get("llama.cpp", ""))
    assert applied == re.findall(r"^(?:Use|Keep) (\w+)", advice)


def test_threads_are_recommended_only_from_steady_rows(report):
    line = report["settings"].get("llama.cpp", "")
    for each, flag in zip(experiments(report, "threads"), ("-tb", "-t"), strict=True):
        two = each["contenders"][1]["speedup"]
        expected = (
            [] if two["noisy"] and two["high"] >= 1 else ["2" if two["median"] > 1.05 else "1"]
        )
        assert re.findall(rf" {flag} (\d+)", line) == expected


@pytest.mark.parametrize(
    ("fields", "flags", "masks"),
    [
        ({"model_type": "llama"}, (), ["causal"]),
        ({"model_type": "llama"}, ("--prefix", 0.5), ["causal", "prefix"]),
        ({"model_type": "mistral", "sliding_window": 16}, (), ["window"]),
        ({"model_type": "bert"}, (), ["padding"]),
        ({"layer_types": ["indexed_attention"] * 2, "index_topk": 8}, (), ["top-k"]),
        ({"model_type": "llama"}, ("--sequences", 2), ["causal", "shared-prefix"]),
    ],
)
def test_masks_that_a_model_lacks_are_left_out(report_on, tmp_path, fields, flags, masks):
    sizes = {"num_hidden_layers": 2, "num_attention_heads": 8, "hidden_size": 64}
    (tmp_path / "config.json").write_text(json.dumps(sizes | fields))
    _, report = report_on("--model", tmp_path, "--sections", "masks", *flags)
    assert [each["mask"]["name"] for each in report["experiments"]] == masks


def test_an_image_costs_all_of_its_windows(report_on, tmp_path):
    config = {"model_type": "swin", "embed_dim": 32, "depths": [2, 3], "num_heads": [1, 2]}
    (tmp_path / "config.json").write_text(json.dumps(config | {"window_size": 4}))
    _, report = report_on("--model", tmp_path, "--sections", "model,masks", "--batch", 2)
    layers = report["experiments"]
    assert [(each["shape"]["batch"], each["shape"]["keys"]) for each in layers] == [
        (8, 16),
        (2, 16),
    ]
    first, second = (each["contenders"][0]["median_ms"] for each in layers)
    said = re.search(r"takes ~?(\S+) ms for a prompt of 64 tokens", report["finding"])
    assert float(said[1]) == pytest.approx((2 * first + 3 * second) / 2, rel=0.01)


def test_an_assumption_is_printed(report_on, tmp_path):
    config = {"n_layer": 1, "n_head": 1, "n_embd": 8, "attention_stride": 4}
    (tmp_path / "config.json").write_text(json.dumps(config))
    printed, _ = report_on("--model", tmp_path, "--sections", "masks")
    assert re.search(r"\nassumed: .*attention_stride.*--calls", printed)


def test_recorded_calls_are_timed_again(report_on, environment, tmp_path):
    calls = tmp_path / "calls.json"
    recording = environment | {"LOWTRI_RECORD": str(calls)}
    subprocess.run([sys.executable, "-c", PROGRAM], env=recording, check=True)
    printed, report = report_on("--calls", calls, "--sections", "calls,caches,masks")
    assert "in 60 calls to lowtri" in report["finding"]
    assert "The recorded calls, the costliest first" in printed
    shape = experiments(report, "calls")[0]["shape"]
    assert [shape[each] for each in ("heads", "kv_heads", "keys", "kv_type")] == [4, 2, 200, "f16"]
    assert experiments(report, "caches")[0]["contenders"][0]["name"] == "f16, default"
    assert [each["mask"]["name"] for each in experiments(report, "masks")] == ["causal"]


def test_recorded_picks_and_pools_are_timed_as_they_ran(report_on, environment, tmp_path):
    calls = tmp_path / "calls.json"
    recording = environment | {"LOWTRI_RECORD": str(calls)}
    subprocess.run([sys.executable, "-c", PICKS_AND_A_POOL], env=recording, check=True)
    file = json.loads(calls.read_bytes())
    for each in file["calls"]:
        each["nanoseconds"] = 10**6  # so that neither is too cheap to list
    calls.write_text(json.dumps(file))

    printed, report = report_on("--calls", calls, "--sections", "calls,masks")
    pairs = {
        each["shape"]["queries"]: each["contenders"][0]["visible_pairs"]
        for each in experiments(report, "calls")
    }
    assert pairs == {1: 2 * 50, 12: 12 * 2 * 600}
    assert report["calls"]["decode_share"] == 1
    assert " shared keys " in printed
    masks = [each["mask"] for each in report["experiments"] if each["section"] != "calls"]
    assert [(each["name"], each["span"]) for each in masks] == [("top-k", 50), ("shared-prefix", 8)]

    tune = [TUNER, "--calls", calls, "--budget", "30", "--profile", tmp_path / "profile.json"]
    tuned = subprocess.check_output(tune, env=environment, text=True)
    assert "100.0% of the recorded time finds an entry" in tuned
