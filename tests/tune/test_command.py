"""lowtri-tune, run as a user would."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

TUNER = Path(__file__).parents[2] / "build" / "tune" / "lowtri-tune"
STORED_CALLS = Path(__file__).parents[1] / "fuzz" / "inputs" / "calls" / "version-1.json"
TINY = ["--heads", "2", "--width", "16", "--queries", "32", "--threads", "1"]


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.startswith(("LOWTRI_", "XDG_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def tune(*arguments, status=0):
    result = subprocess.run([TUNER, *arguments], capture_output=True, text=True, check=False)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def entries(path):
    return json.loads(Path(path).read_text())["entries"]


def test_a_tuning_is_saved_where_programs_look(home):
    output = tune(*TINY)
    (profile,) = home.glob(".cache/lowtri/*.json")
    assert "s left" in output
    assert "default ms" in output
    assert f"Wrote 1 entry to {profile}" in output
    assert f"/etc/lowtri/{profile.name}" in output
    (entry,) = entries(profile)
    assert (entry["width"], entry["keys"], entry["pool_threads"]) == (16, 32, 1)

    shown = tune("--show", *TINY)
    assert "status   loaded" in shown
    assert "entry [0] is for this class of problem" in shown
    assert "entry [0] is the nearest" in tune("--show", *TINY, "--keys", "100")
    assert "no usable entry is near" in tune("--show", *TINY, "--type", "f16")


def test_two_tuners_share_a_profile(monkeypatch):
    monkeypatch.setenv("LOWTRI_PROFILE", "shared.json")
    tuners = [subprocess.Popen([TUNER, *TINY, "--type", name]) for name in ("f16", "bf16")]
    assert [tuner.wait() for tuner in tuners] == [0, 0]
    assert sorted(entry["key_type"] for entry in entries("shared.json")) == ["bf16", "f16"]


def test_the_deployment_command_quotes_the_path():
    path = "it's $(a) `path`.json"
    command = tune(*TINY, "--profile", path).split("sudo ")[1].splitlines()[0]
    assert shlex.split(command)[-2] == path


def test_ctrl_c_keeps_what_is_finished():
    command = [TUNER, "--heads", "1", "--width", "16", "--threads", "1", "--profile", "p.json"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True) as tuner:
        next(line for line in tuner.stderr if line.startswith("[2/"))
        tuner.send_signal(signal.SIGINT)
        output, _ = tuner.communicate()
    assert tuner.returncode == 128 + signal.SIGINT
    assert "not tuned: interrupted" in output
    assert entries("p.json")[0]["keys"] == 4096


def test_too_short_a_budget_writes_nothing():
    assert "raise --budget" in tune("--budget", "0.001", "--profile", "p.json", status=1)
    assert not Path("p.json").exists()


def test_a_shape_beyond_the_memory_or_the_budget_is_never_begun():
    output = tune("--keys", "2000000000", "--budget", "2", status=1)
    assert "GiB of memory" in output
    assert "s left" not in output
    output = tune("--heads", "1", "--width", "1", "--keys", "1000000", "--budget", "2", status=1)
    assert "it needs about" in output
    assert "s left" not in output


@pytest.mark.parametrize(
    "start", [b"GGUF\3\0\0\0", b'\x10\1\0\0\0\0\0\0{"', b"PK\3\4", b"\x08\x07"]
)
@pytest.mark.parametrize(("size", "cause"), [(100, "bad JSON"), (5 << 20, "it is larger than")])
@pytest.mark.parametrize(
    ("flag", "remedy"),
    [
        ("--model", "a config.json or its folder, not weights"),
        ("--calls", "a file that LOWTRI_RECORD wrote"),
    ],
)
def test_weights_are_refused_with_what_to_give(start, size, cause, flag, remedy):
    Path("weights").write_bytes(start.ljust(size, b"\0"))
    message = tune(flag, "weights", status=2)
    assert f"weights: {cause}" in message
    assert f"{flag} takes {remedy}" in message


def test_files_read_the_same_as_windows_saves_them():
    tune(*TINY, "--profile", "p.json")
    Path("config.json").write_text('{\n"n_head": 2, "n_embd": 32, "n_layer": 1\n}\n')
    Path("calls.json").write_bytes(STORED_CALLS.read_bytes())

    def shown():
        subjects = (("--model", "."), ("--calls", "calls.json"))
        return [tune("--show", "--profile", "p.json", *each) for each in subjects]

    clean = shown()
    assert "status   loaded" in clean[0]
    for file in Path().glob("*.json"):
        file.write_text(file.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert shown() == clean


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        ("--keys 0128", "32/8 heads, width 128, 128 x 128, f32"),
        ("--keys 9 --queries=1 --heads 4 --width 32", "4/4 heads, width 32, 1 x 9, f32"),
        ("--keys 9 --kv-heads 2 --heads 4", "4/2 heads, width 128, 9 x 9, f32"),
        ("--keys 9 --value-width 32 --width 64", "32/8 heads, width 64/32, 9 x 9, f32"),
        ("--keys 9 --kv-type q8_0 --type f16", "32/8 heads, width 128, 9 x 9, f16/q8_0"),
        ("--keys 8 --keys 9 --precision half", "32/8 heads, width 128, 9 x 9, f32 half"),
    ],
)
def test_flags_give_the_shape_in_any_order(flags, problem):
    assert f"\n{problem}\n" in tune("--show", *flags.split())


def test_the_default_tuning_covers_the_encoders():
    listed = tune("--budget", "0.001", status=1)
    for problem in ("12/12 heads, width 32, 32 x 32, f32", "8/8 heads, width 64, 512 x 512, bf16"):
        assert problem in listed


def test_a_rejected_profile_is_explained_and_left_alone():
    text = '{\n  "format_version": 1,,\n}'
    Path("p.json").write_text(text)
    shown = tune("--show", "--profile", "p.json")
    assert "status   rejected" in shown
    assert "line 2, column 23" in shown
    assert "line 2, column 23" in tune(*TINY, "--profile", "p.json", status=1)
    assert Path("p.json").read_text() == text


def test_an_unwritable_profile_is_refused_before_tuning():
    output = tune("--profile", "/proc/lowtri/p.json", status=1)
    assert "cannot write /proc/lowtri/p.json" in output
    assert "s left" not in output


def test_a_model_gives_the_shapes():
    config = {
        "hidden_size": 576,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "num_hidden_layers": 30,
        "max_position_embeddings": 2048,
        "torch_dtype": "bfloat16",
    }
    Path("config.json").write_text(json.dumps(config))
    shown = tune("--show", "--model", "config.json", "--kv-type", "q8_0", "--profile", "p.json")
    assert "9/3 heads, width 64, 1 x 2048, bf16/q8_0" in shown
    assert "9/3 heads, width 64, 2048 x 2048, bf16/q8_0" in shown
    assert "x 4096" not in shown
    assert "no profile is loaded" in shown


def test_show_explains_the_machine(monkeypatch):
    monkeypatch.setenv("HWLOC_SYNTHETIC", "package:2 l2:4(size=2097152) core:1 pu:2")
    shown = tune("--show", "--threads", "99")
    assert "L1 unknown, L2 2048 KiB" in shown
    assert "8 usable, with 16 hardware threads, in 2 cache domains" in shown
    assert "99, as asked" in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--budget 0", '--budget: "0"'),
        ("--budget nan", '--budget: "nan"'),
        ("--budget 1m", '--budget: "1m"'),
        ("--budget", "--budget: 1 required"),
        ("--threads 4097", '--threads: "4097"'),
        ("--width 1025", '--width: "1025"'),
        ("--keys 8k", '--keys: "8k"'),
        ("--heads 6 --kv-heads 4", "heads"),
        ("--type int4", "--type: int4 not in {f32,f16,bf16}"),
        ("--type q8_0", "q8_0"),
        ("--precision low", "--precision: low not in"),
        ("--profile=", "--profile: 1 required"),
        ("--profile ''", "--profile is empty"),
        ("--type 1", "--type: 1 not in"),
        ("--model absent.json", "absent.json"),
        ("--model config.json --width 64", "--model excludes --width"),
        ("--fast", "not expected: --fast"),
        ("-x", "not expected: -x"),
        ("config.json", "not expected: config.json"),
    ],
)
def test_a_bad_command_line_is_named(arguments, message, home):
    assert message in tune(*shlex.split(arguments), status=2)
    assert not list(home.iterdir())


RECORDED_PROGRAM = """
import lowtri, numpy as np
q, k = np.ones((1, 2, 64, 16), "f"), np.ones((1, 1, 64, 16), "e")
for _ in range(100):
    lowtri.attention(q, k, k.copy(), causal=True)
    lowtri.attention(q[:, :, :1], k, k.copy(), causal=True)
"""


def record(path):
    environment = os.environ | {"LOWTRI_RECORD": path}
    subprocess.run([sys.executable, "-c", RECORDED_PROGRAM], env=environment, check=True)
    return json.loads(Path(path).read_text())["calls"]


def test_a_tuning_of_recorded_calls_applies_to_them():
    assert not any(each["tuned_nanoseconds"] for each in record("before.json"))
    output = tune("--calls", "before.json", "--budget", "30")
    assert "100.0% of the recorded time finds an entry" in output
    assert "Expected gain over the defaults" in output
    after = record("after.json")
    assert len(after) == 2
    assert all(each["tuned_nanoseconds"] == each["nanoseconds"] for each in after)


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        (lambda file: file["calls"].clear(), (), "holds no calls"),
        (lambda file: file.pop("calls"), (), "LOWTRI_RECORD did not write it"),
        (lambda file: file.update(format_version=2), (), "newer lowtri"),
        (lambda file: file["calls"][1].update(keys="64"), (), "calls[1].keys"),
        (lambda file: file["calls"][0].update(traits=["novel"]), (), "novel"),
        (lambda file: file["calls"][0].update(key_type="q8_0"), (), "multiples of 32"),
        (lambda file: None, ("--heads", "4"), "excludes --heads"),
        (lambda file: None, ("--keys", "4"), "excludes --keys"),
        (
            lambda file: [each.update(traits=["backward"]) for each in file["calls"]],
            (),
            "all backward",
        ),
    ],
)
def test_calls_that_cannot_be_tuned_are_refused(change, flags, cause):
    file = json.loads(STORED_CALLS.read_text())
    change(file)
    Path("calls.json").write_text(json.dumps(file))
    assert cause in tune("--calls", "calls.json", *flags, status=2)
