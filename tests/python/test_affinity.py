"""Threads that start after a fork, or after a change of affinity."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import os, sys
import numpy as np
import lowtri

forks, cpu = sys.argv[1] == "fork", int(sys.argv[2])
q = np.ones((1, 8, 512, 64), np.float32)
lowtri.attention(q, q, q, threads=2 if forks else 1)
if forks and (child := os.fork()):
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
os.sched_setaffinity(0, {cpu})
before = set(os.listdir("/proc/self/task"))
assert np.allclose(lowtri.attention(q, q, q), 1)
for task in set(os.listdir("/proc/self/task")) - before:
    assert os.sched_getaffinity(int(task)) == {cpu}
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("way", ["fork", "stay"])
def test_new_threads_stay_inside_the_mask(way):
    cpu = min(os.sched_getaffinity(0))
    subprocess.run([sys.executable, "-c", PROGRAM, way, str(cpu)], check=True, timeout=60)
