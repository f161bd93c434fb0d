import sys
from pathlib import Path

import pytest

# The benchmark's models are the tests' too.
sys.path.append(str(Path(__file__).resolve().parents[2] / "bench/python"))


@pytest.fixture
def by_the_library(tmp_path, monkeypatch):
    """A call that is being recorded goes to the library, even if steps would be quicker."""
    monkeypatch.setenv("LOWTRI_RECORD", str(tmp_path / "calls.json"))


@pytest.fixture(params=["quickest", "library"])
def either_way(request):
    if request.param == "library":
        request.getfixturevalue("by_the_library")
