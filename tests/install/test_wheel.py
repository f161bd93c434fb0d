"""The ways to install the package, each into a fresh environment outside the checkout.

LOWTRI_WHEELS may name a folder of wheels that are built already.
"""

import json
import os
import platform
import shutil
import subprocess
import tarfile
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
EXAMPLE = ROOT / "integrations/examples"
SHAPE = ["--heads", "2", "--width", "32"]
FIRST_USE = """
import importlib, importlib.resources, numpy as np, lowtri
assert "site-packages" in lowtri.__file__
for name in ("py.typed", "_native.pyi", "flash_attn.py", "torch/distributed.py"):
    assert importlib.resources.files(lowtri).joinpath(name).is_file(), name
q = np.zeros((1, 8, 500, 64), np.float32)
out = lowtri.attention(q, q, q + np.arange(500, dtype=np.float32)[:, None], causal=True)
np.testing.assert_allclose(out[0, 7, :, 0], np.arange(500) / 2, rtol=1e-5)
print(lowtri.info()["isa"], lowtri.info()["profile"]["status"])
"""
needs_conda = pytest.mark.skipif(not shutil.which("micromamba"), reason="there is no micromamba")


def run(*command):
    done = subprocess.run(command, text=True, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.fixture(autouse=True)
def outside_the_checkout(tmp_path, monkeypatch):
    (tmp_path / "josé").mkdir()
    monkeypatch.chdir(tmp_path / "josé")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("LOWTRI_PROFILE", "profile.json")


def wheel_for(architecture, folder, *flags):
    built = Path(os.environ.get("LOWTRI_WHEELS", folder)).glob(f"lowtri-*_{architecture}.whl")
    return next(built, None) or Path(run(ROOT / "run", "wheel", *flags, folder))


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return wheel_for(platform.machine(), tmp_path_factory.mktemp("dist"))


def conda_create(*packages):
    channel = ["--override-channels", "--channel", "conda-forge"]
    run("micromamba", "create", "--yes", *channel, "--prefix", Path.cwd() / "env", *packages)


def use_attention_and_both_tools(*inside):
    run(*inside, "env/bin/lowtri-tune", *SHAPE, "--keys", "64", "--budget", "5")
    assert run(*inside, "env/bin/python", "-c", FIRST_USE).endswith(" loaded")
    run(*inside, "env/bin/lowtri-report", *SHAPE, "--quick", "--out", "report")
    assert json.loads(Path("report/report.json").read_text())["format"] == 1


def install_in_a_venv(requirement):
    run("/usr/bin/python3", "-m", "venv", "env")
    run("env/bin/pip", "install", requirement)


def test_the_wheel_is_a_whole_installation(wheel):
    install_in_a_venv(wheel)
    use_attention_and_both_tools()

    (package,) = Path.cwd().glob("env/lib/*/site-packages/lowtri")
    programs = [*package.rglob("*.so"), *package.glob("bin/*")]
    assert len(programs) >= 4
    for program in programs:
        links = run("ldd", program)
        assert not any(name in links for name in ("sleef", "hwloc", "json-c", "stdc++"))
    for name in ("sleef", "hwloc", "json-c", "cli11", "chart.js"):
        assert "copyright" in (package.parent / "lowtri.libs/licences" / name).read_text().lower()
    exports = ["nm", "--dynamic", "--defined-only", "--just-symbols"]
    assert run(*exports, package / "_native.abi3.so") == "PyInit__native"
    assert all(
        name.startswith("lowtri_") for name in run(*exports, package / "lib/liblowtri.so").split()
    )

    ggml = Path(run("env/bin/python", "-m", "lowtri.ggml"))
    assert ggml.is_file() and (ggml.parent / "hook/built_in.c").is_file()
    config = ["env/bin/python", "-m", "lowtri.config"]
    run("cmake", "-GNinja", EXAMPLE, f"-Dlowtri_DIR={run(*config, '--cmake-dir')}")
    run("ninja", "generate")
    run("./generate")
    flags = run(*config, "--cflags", "--libs").split()
    run("gcc", "-fopenmp", EXAMPLE / "generate.c", *flags, "-lm")
    run("./a.out")


@needs_conda
def test_the_wheel_keeps_to_its_tags(wheel):
    assert wheel.name.endswith(f"-cp310-abi3-manylinux_2_28_{platform.machine()}.whl")
    assert "lowtri/liblowtri-onnxruntime.so" in zipfile.ZipFile(wheel).namelist()
    run(ROOT / ".venv/bin/abi3audit", "--strict", wheel)


@needs_conda
@pytest.mark.parametrize("python", ["python=3.10", pytest.param("python", marks=pytest.mark.heavy)])
def test_one_wheel_serves_every_python(wheel, python):
    conda_create(python, "pip")
    print(run("env/bin/python", "--version"))
    run("env/bin/pip", "install", wheel)
    use_attention_and_both_tools()


@needs_conda
@pytest.mark.heavy
@pytest.mark.skipif(os.geteuid() != 0, reason="debootstrap needs root")
def test_the_wheel_runs_on_an_older_c_library(wheel):
    conda_create("python=3.10", "pip")
    run("env/bin/pip", "install", wheel)
    run("debootstrap", "--variant=minbase", "bullseye", "root")
    # The mounts end with their namespace.
    enter = """mkdir -p "root$PWD"
        for folder in /dev /proc /sys "$PWD"; do mount --bind "$folder" "root$folder"; done
        chroot root env -C "$PWD" "$@" """
    inside = ["unshare", "--mount", "sh", "-ec", enter, "-"]
    assert run(*inside, "getconf", "GNU_LIBC_VERSION") == "glibc 2.31"
    use_attention_and_both_tools(*inside)


@needs_conda
@pytest.mark.heavy
def test_the_arm_wheel_runs_under_qemu(tmp_path):
    wheel = wheel_for("aarch64", tmp_path, "--aarch64")
    conda_create("--platform", "linux-aarch64", "python=3.12")
    target = ["--target", "site-packages", "--python-version", "3.12", "--only-binary", ":all:"]
    run(ROOT / ".venv/bin/pip", "install", *target, "--platform", "manylinux_2_28_aarch64", wheel)
    (c_library,) = ROOT.glob(".venv/wheel-tools-aarch64/aarch64-*/sysroot")
    qemu = ["qemu-aarch64", "-cpu", "max", "-L", c_library, "-E", "PYTHONPATH=site-packages"]
    assert run(*qemu, "env/bin/python", "-c", FIRST_USE) == "neoni8mm missing"
    for tool in ("lowtri-tune", "lowtri-report"):
        assert tool in run(*qemu, f"site-packages/lowtri/bin/{tool}", "--help")


@pytest.mark.heavy
def test_pip_installs_from_git():
    install_in_a_venv(f"git+{ROOT.as_uri()}")
    use_attention_and_both_tools()


@pytest.mark.heavy
def test_pip_installs_the_sdist():
    sdist = run(ROOT / "run", "wheel", "--sdist", "dist")
    with tarfile.open(sdist) as archive:
        assert any(name.endswith("/PKG-INFO") for name in archive.getnames())
    install_in_a_venv(sdist)
    run("env/bin/python", "-c", FIRST_USE)
