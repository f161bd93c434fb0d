"""The two ways to install the package, each into a fresh environment outside the checkout."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
FIRST_USE = """
import importlib.resources, sys, numpy as np, lowtri
assert lowtri.__file__.startswith(sys.prefix)
for name in ("py.typed", "_native.pyi", "flash_attn.py", "torch/distributed.py"):
    assert importlib.resources.files(lowtri).joinpath(name).is_file(), name
q = np.zeros((1, 8, 500, 64), np.float32)
out = lowtri.attention(q, q, q + np.arange(500, dtype=np.float32)[:, None], causal=True)
np.testing.assert_allclose(out[0, 7, :, 0], np.arange(500) / 2, rtol=1e-5)
print(lowtri._native.__file__)
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def install_and_use(requirement, folder):
    """Returns the path of the installed extension."""
    run("/usr/bin/python3", "-m", "venv", "env", cwd=folder)
    run("env/bin/pip", "install", requirement, cwd=folder)
    return run("env/bin/python", "-c", FIRST_USE, cwd=folder)


def test_the_wheel_carries_its_libraries(tmp_path):
    wheel = run(ROOT / "run", "wheel", "dist", cwd=tmp_path)
    extension = install_and_use(wheel, tmp_path)
    links = run("ldd", extension, cwd=tmp_path).splitlines()
    for library in ("libsleef", "libhwloc", "libjson-c"):
        (link,) = (line for line in links if library in line)
        assert str(tmp_path) in link
        (licence,) = Path(link.split()[2]).with_name("licences").glob(f"{library}*")
        assert "copyright" in licence.read_text().lower()
    symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", extension, cwd=tmp_path)
    assert symbols == "PyInit__native"


@pytest.mark.heavy
def test_pip_installs_from_git(tmp_path):
    install_and_use(f"git+{ROOT.as_uri()}", tmp_path)
