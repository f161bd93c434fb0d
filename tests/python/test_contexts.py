"""Contexts, the environment, and living among Python's threads and processes."""

import os
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from problems import qkv
from reference import assert_same_bits

import lowtri


def run_python(source, **environment):
    return subprocess.run(
        [sys.executable, "-c", f"import lowtri\n{source}"],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


def test_contexts_nest_and_belong_to_their_thread():
    outside = lowtri.info()
    with lowtri.Context(isa="portable", threads=5), ThreadPoolExecutor(1) as other:
        with lowtri.Context(threads=3):
            assert lowtri.info()["threads"] == 3
        assert (lowtri.info()["isa"], lowtri.info()["threads"]) == ("portable", 5)
        assert other.submit(lowtri.info).result() == outside
    assert lowtri.info() == outside


def test_info_says_what_became_of_the_profile(tmp_path):
    path = tmp_path / os.fsdecode(b"profile \xff.json")
    for status, warning_count in (("missing", 0), ("rejected", 1), ("rejected", 0)):
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            with lowtri.Context(profile=path):
                profile = lowtri.info()["profile"]
        assert (profile["path"], profile["status"]) == (str(path), status)
        assert profile["reason"] and len(said) == warning_count
        path.write_text("{")


ATTEND = "import numpy as np; q = np.ones((1, 1, 4, 8), 'f'); lowtri.attention(q, q, q)\n"


def test_a_rejected_profile_gets_one_warning(tmp_path):
    path = tmp_path / "profile.json"
    path.write_text("{")
    said = run_python(f"{ATTEND}with lowtri.Context(): {ATTEND}", LOWTRI_PROFILE=str(path)).stderr
    assert said.count("RuntimeWarning") == 1
    assert f"{path} is rejected" in said and "ends too soon" in said and "lowtri-tune" in said


@pytest.mark.parametrize("opening", ["if lowtri.info():", "with lowtri.Context():"])
def test_a_recording_that_is_lost_gets_one_warning(tmp_path, opening):
    path = tmp_path / "calls.json"
    assert run_python(f"{opening} {ATTEND}", LOWTRI_RECORD=str(path)).stderr == ""
    spoil = f"import os; os.remove('{path}'); os.mkdir('{path}');"
    done = run_python(f"{opening} {spoil} {ATTEND}", LOWTRI_RECORD=str(path))
    assert done.returncode == 0 and done.stderr.count("RuntimeWarning") == 1
    assert f"not saved to {path}: it is not a regular file. Run again" in done.stderr


def test_the_environment_sets_the_default_context():
    show = "print(lowtri.info()['isa'], lowtri.info()['threads'])"
    assert run_python(show, LOWTRI_ISA="portable", LOWTRI_THREADS="3").stdout == "portable 3\n"
    assert "ValueError" in run_python(show, LOWTRI_ISA="sse9").stderr


@pytest.mark.parametrize("precision", ["f32", "half", "fast"])
def test_a_context_gives_its_precision_to_calls_that_set_none(precision):
    q, k, v = qkv((256, 512, 2), width=64)
    out, lse = lowtri.attention(q, k, v, return_lse=True)

    def both_passes(**rules):
        d_q = lowtri.backward(q, k, v, out, lse, q, **rules).q
        return np.stack([lowtri.attention(q, k, v, **rules), d_q])

    expected, exact = both_passes(precision=precision), both_passes(precision="f32")
    with lowtri.Context(precision=precision):
        assert lowtri.info()["precision"] == precision
        assert_same_bits(both_passes(), expected)
        assert_same_bits(both_passes(precision="f32"), exact)
    assert lowtri.info()["precision"] == "default"


def test_the_environment_gives_a_precision_to_contexts_that_set_none(monkeypatch):
    monkeypatch.setenv("LOWTRI_PRECISION", "half")
    for given, expected in ((None, "half"), ("default", "default"), ("f32", "f32")):
        with lowtri.Context(precision=given):
            assert lowtri.info()["precision"] == expected
    assert run_python("print(lowtri.info()['precision'])").stdout == "half\n"


def test_a_bad_precision_is_named(monkeypatch):
    with pytest.raises(ValueError, match=r'precision is "f16".*"half"'):
        lowtri.Context(precision="f16")
    with pytest.raises(TypeError, match="precision must be a string"):
        lowtri.Context(precision=16)
    monkeypatch.setenv("LOWTRI_PRECISION", "HALF")
    with pytest.raises(ValueError, match='LOWTRI_PRECISION is "HALF"'):
        lowtri.Context()


def test_an_isa_that_the_cpu_lacks_is_an_error():
    foreign = "avx2" if "neon" in lowtri.info()["usable_isas"] else "neon"
    with pytest.raises(ValueError, match=foreign):
        lowtri.Context(isa=foreign)


def test_concurrent_callers_get_their_own_results():
    problems = [qkv("prefill", seed=seed) for seed in range(4)]
    expected = [lowtri.attention(*inputs) for inputs in problems]
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda inputs: lowtri.attention(*inputs), problems * 5))
    for result, wanted in zip(results, expected * 5, strict=True):
        assert_same_bits(result, wanted)


def test_other_threads_run_during_a_call():
    q, k, v = qkv((512, 512, 1))
    go, ran = threading.Lock(), []
    go.acquire()
    other = threading.Thread(target=lambda: ran.append(go.acquire()))
    interval = sys.getswitchinterval()
    out = np.empty_like(q)
    sys.setswitchinterval(1000)  # now the GIL changes hands only when it is given up
    try:
        other.start()
        go.release()
        for _ in range(5000):
            if not ran:
                lowtri.attention(q, k, v, out=out, threads=1)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_forked_child_can_attend():
    source = """
import os, numpy as np
q = np.ones((1, 8, 256, 64), np.float32)
before = lowtri.attention(q, q, q)
if os.fork() == 0:
    os._exit(int((lowtri.attention(q, q, q) != before).any()))
print(os.wait()[1])
"""
    assert run_python(source, LOWTRI_THREADS="3").stdout == "0\n"


def test_calls_keep_no_reference_to_their_arguments():
    q, k, v = qkv("decode")
    lens = np.array([3], np.int32)
    before = [sys.getrefcount(x) for x in (q, k, v, lens)]
    lowtri.merge([lowtri.attention(q, k, v, cache_lens=lens, return_lse=True)])
    lowtri.weights(q, k, cache_lens=lens)
    assert [sys.getrefcount(x) for x in (q, k, v, lens)] == before
