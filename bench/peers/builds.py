"""Shared libraries of lowtri, the checkout's or any commit's, side by side in one process."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from native import BUILD, ROOT, Attention, ffi, load, must, text

LIBRARY = "liblowtri.so"


def _run(failure: str, *command: str | Path) -> str:
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{failure}\n{done.stdout[-2000:]}{done.stderr[-2000:]}".strip())
    return done.stdout.strip()


def resolve(revision: str) -> str:
    """The full hash of the commit."""
    failure = f"--against is {revision!r}, which is no commit of this repository"
    verify = ("git", "rev-parse", "--verify", "--quiet", "--end-of-options")
    # Two steps, since a revision such as ":/text" would take the suffix as part of its text.
    return _run(failure, *verify, _run(failure, *verify, revision) + "^{commit}")


def library_of(commit: str) -> Path:
    """Builds the commit, unless an earlier run has."""
    library = BUILD / "against" / commit / LIBRARY
    if library.exists():
        return library
    print(f"== building {commit[:7]} in {library.parent}", file=sys.stderr)
    library.parent.mkdir(parents=True, exist_ok=True)
    failure = f"cannot build {commit[:7]}:"
    # Only a finished library is moved out, so an interrupted build is never taken for one.
    with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
        archive, source, objects = (Path(scratch, name) for name in ("tree.tar", "tree", "build"))
        _run(failure, "git", "archive", "--output", archive, commit)
        shutil.unpack_archive(archive, source)
        _run(failure, "meson", "setup", "-Dtools=disabled", "-Dtests=disabled", objects, source)
        _run(failure, "ninja", "-C", objects, "-j", str(len(os.sched_getaffinity(0))))
        (objects / LIBRARY).resolve().replace(library)
    return library


class Build:
    """One library with a context from the environment. Its symbols are hidden from all others."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self._library = load(path)
        self._call("lowtri_context_create", ffi.NULL, created := ffi.new("lowtri_context **"))
        self._context = created[0]
        self.info = ffi.new("lowtri_info *", {"size": ffi.sizeof("lowtri_info")})
        self._call("lowtri_context_info", self._context, self.info)

    def _call(self, function: str, *arguments: object) -> None:
        try:
            must(getattr(self._library, function), *arguments)
        except RuntimeError as error:
            raise RuntimeError(f"{self.name}: {error}") from None

    def attend(self, call: Attention) -> None:
        self._call("lowtri_attend", self._context, call)

    def __str__(self) -> str:
        isa, profile = text(self.info.isa), text(self.info.profile_status)
        return f"{self.name} runs on {isa}, {self.info.threads} threads, profile {profile}"
