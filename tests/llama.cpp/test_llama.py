"""llama.cpp's own programs, with lowtri built in. Each test prints the figures that it found."""

import functools
import http.client
import json
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
from llama_setup import built, built_in, call_counts, check_backend_ops, program, run

ENGLISH = "/usr/share/common-licenses/GPL-3"


def test_backend_ops(show):
    show(check_backend_ops(program("test-backend-ops"), env=built_in()))


@functools.cache
def perplexity(cache, precision):
    """Without lowtri when `precision` is None."""
    command = [program("llama-perplexity"), "--model", built("LOWTRI_GGUF"), "--file", ENGLISH]
    command += ["--ctx-size", 1024, "--chunks", 3, "-fa", "on", "-ctk", cache, "-ctv", cache]
    result = run(*command, env=built_in(LOWTRI_PRECISION=precision) if precision else None)
    if precision:
        served, handed_back = call_counts(result.stderr)
        assert served > 0 == handed_back
    return float(re.search(r"Final estimate: PPL = ([\d.]+)", result.stdout + result.stderr)[1])


@pytest.mark.parametrize("precision", ["default", "half", "fast"])
@pytest.mark.parametrize("cache", ["f16", "q8_0"])
def test_perplexity(cache, precision, show):
    ours, theirs = perplexity(cache, precision), perplexity(cache, None)
    show(f"perplexity, {cache}, {precision}: {ours}, ggml {theirs} ({ours / theirs - 1:+.3%})")
    assert ours == pytest.approx(theirs, rel=0.005)


@pytest.mark.parametrize("cache", ["f8_e4m3", "q5_1"])
def test_perplexity_of_smaller_caches(cache, show):
    test_perplexity(cache, "default", show)


def test_half_keeps_the_perplexity():
    assert perplexity("f16", "half") == pytest.approx(perplexity("f16", "default"), rel=2e-4)


def request(port, path, body=None):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
        connection.request("POST" if body else "GET", path, body and json.dumps(body))
        return json.load(connection.getresponse())


@contextmanager
def server(log, *flags, env=None):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [program("llama-server"), "--model", built("LOWTRI_GGUF"), "--ctx-size", "2048"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--offline", *flags]
    with log.open("w") as output:
        process = subprocess.Popen(command, env=env, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while True:
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
            with suppress(ConnectionError):
                if request(port, "/health").get("status") == "ok":
                    break
        yield port
    finally:
        process.terminate()
        process.wait()


def complete(port, prompt):
    body = {"prompt": prompt, "n_predict": 40, "temperature": 0, "cache_prompt": False}
    return request(port, "/completion", body)


# Each continuation is beyond doubt, and would show a key leaking in from another request.
PROMPTS = [", ".join(map(str, range(first, first + 40))) + "," for first in (1, 301, 501, 701)]


@pytest.fixture(scope="module")
def answers_without_lowtri(tmp_path_factory):
    with server(tmp_path_factory.mktemp("server") / "log", "--parallel", "1") as port:
        answers = [complete(port, prompt)["content"] for prompt in PROMPTS]
    assert answers[0].startswith(" 41, 42,") and answers[1].startswith(" 341, 342,")
    return answers


@pytest.mark.parametrize("cache", ["--kv-unified", "--no-kv-unified"])
def test_server_answers_four_requests_at_once(cache, answers_without_lowtri, tmp_path):
    log = tmp_path / "log"
    flags = ["--parallel", "4", cache]
    with server(log, *flags, env=built_in()) as port, ThreadPoolExecutor(4) as clients:
        replies = list(clients.map(functools.partial(complete, port), PROMPTS))
        assert "lowtri: engaged with" in log.read_text()
    assert [reply["content"] for reply in replies] == answers_without_lowtri
    assert {reply["id_slot"] for reply in replies} == {0, 1, 2, 3}
    served, handed_back = call_counts(log.read_text())
    assert served > 0 == handed_back
